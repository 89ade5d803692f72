# shellcheck shell=bash
# A cluster of one node, on containerd, with gVisor. It has no Services, DNS or network policies.

declare work box tools
programs=$tools/kubernetes/bin
export TEST_NODE_ADDRESS=10.77.0.1

install_engine() {
    install_without_starting containerd containernetworking-plugins etcd-server jq runsc socat
    [[ ! -x $programs/kubelet || ! -x $programs/kubectl ]] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "This needs micromamba on PATH, to get Kubernetes from conda-forge." >&2
        return 1
    fi
    micromamba create --yes --quiet --override-channels --channel conda-forge \
        --prefix "$tools/kubernetes" kubernetes-server=1.34 kubernetes-client=1.34
}

# One self-signed certificate is the CA, both servers' certificate, and the API server's client
# certificate.
create_credentials() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 7 \
        -subj /O=system:masters/CN=node \
        -addext "subjectAltName=IP:127.0.0.1,IP:$TEST_NODE_ADDRESS" \
        -out "$work/node.crt" -keyout "$work/node.key" 2>"$work/log/openssl"
    token=$(openssl rand -hex 24)
    echo "$token,admin,admin,system:masters" >"$work/tokens.csv"
}

# kubeconfig PORT
kubeconfig() {
    cat <<END
apiVersion: v1
kind: Config
clusters:
  - name: sandpit
    cluster:
      server: https://127.0.0.1:$1
      certificate-authority-data: $(base64 --wrap=0 "$work/node.crt")
users:
  - name: admin
    user:
      token: "$token"
contexts:
  - name: sandpit
    context:
      cluster: sandpit
      user: admin
current-context: sandpit
END
}

# Joins a free port of this machine to the API server. Without -t, socat would end a connection
# half a second after one side has finished sending.
start_relay() {
    local socat=(socat -t 3600 -b 65536) listen=fork,backlog=1024
    daemon relay "${socat[@]}" "UNIX-LISTEN:$work/api.sock,$listen" TCP:127.0.0.1:6443,nodelay
    (
        enter_cgroups
        exec nsenter --target "$box" --pid setsid --fork \
            "${socat[@]}" "TCP4-LISTEN:0,bind=127.0.0.1,nodelay,$listen" "UNIX:$work/api.sock"
    ) </dev/null &>>"$work/log/relay"
    retry 10 relay_port
    kubeconfig "$(relay_port)" >"$KUBECONFIG"
}

relay_port() {
    local pids
    pids=$(pgrep --delimiter '|' --parent "$box" --exact socat)
    ss --no-header --tcp --listening --numeric --processes |
        grep -oP "127\.0\.0\.1:\K\d+(?= .*pid=($pids),)"
}

start_api_server() {
    daemon etcd etcd --data-dir=/run/etcd
    daemon kube-apiserver "$programs/kube-apiserver" \
        --etcd-servers=http://127.0.0.1:2379 \
        --advertise-address="$TEST_NODE_ADDRESS" \
        --service-cluster-ip-range=10.79.0.0/24 \
        --authorization-mode=RBAC \
        --token-auth-file="$work/tokens.csv" \
        --{tls-cert-file,kubelet-client-certificate,service-account-key-file}="$work/node.crt" \
        --{tls-private-key-file,kubelet-client-key}="$work/node.key" \
        --service-account-signing-key-file="$work/node.key" \
        --service-account-issuer=https://kubernetes.default.svc \
        --kubelet-preferred-address-types=InternalIP
}

start_controllers() {
    local options=(
        --kubeconfig="$work/inner.kubeconfig" --leader-elect=false --secure-port=0
        --kube-api-qps=500 --kube-api-burst=1000
    )
    daemon kube-scheduler "$programs/kube-scheduler" "${options[@]}"
    daemon kube-controller-manager "$programs/kube-controller-manager" "${options[@]}" \
        --root-ca-file="$work/node.crt" --flex-volume-plugin-dir=/run/volume-plugins
}

configure_containerd() {
    mkdir "$work/cni"
    cp tests/env/engines/pods.conflist "$work/cni"
    cp tests/env/engines/runsc-as-runc.sh "$work"
    sed "s|@WORK@|$work|" tests/env/engines/containerd.toml >"$work/containerd.toml"
}

start_containerd() {
    local name
    configure_containerd
    daemon containerd containerd --config "$work/containerd.toml"
    retry 30 in_box test -S /run/containerd/containerd.sock
    for name in pause bare test; do
        in_box ctr --namespace k8s.io images import - < <(image_archive "$name") >/dev/null
    done
}

# The kubelet insists on these machine-wide sysctl values, so it gets fake files.
fake_sysctls() {
    local name value
    while read -r name value; do
        echo "$value" >"$work/state/${name##*/}"
        in_box mount --bind "$work/state/${name##*/}" "/proc/sys/$name"
    done <<END
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
END
}

start_kubelet() {
    fake_sysctls
    sed "s|@WORK@|$work|; s|@FILES@|$(ulimit -Hn)|" tests/env/engines/kubelet.yaml >"$work/kubelet.yaml"
    daemon kubelet "$programs/kubelet" --config="$work/kubelet.yaml" \
        --kubeconfig="$work/inner.kubeconfig" \
        --hostname-override=node --node-ip="$TEST_NODE_ADDRESS"
}

admin() {
    "$programs/kubectl" --cache-dir="$work/state/kubectl" --request-timeout=10s "$@"
}

takes_pods() {
    admin get serviceaccount/default configmap/kube-root-ca.crt &&
        admin wait node/node --for=condition=Ready --timeout=0 &&
        [[ ! $(admin get node/node --output='jsonpath={.spec.taints}') ]]
}

start_engine() {
    export KUBECONFIG=$work/kubeconfig KUBECACHEDIR=$work/kubecache TEST_KUBECTL_DIR=$work/kubectl
    install -D "$programs/kubectl" "$TEST_KUBECTL_DIR/kubectl"
    in_box ip address add "$TEST_NODE_ADDRESS/32" dev lo
    create_credentials
    kubeconfig 6443 >"$work/inner.kubeconfig"
    start_api_server
    start_relay
    start_containerd
    retry 60 admin get --raw /readyz
    start_kubelet
    start_controllers
    admin create --validate=false --filename tests/env/engines/runtime-classes.yaml >/dev/null
    retry 60 takes_pods
    daemon_pid kube-apiserver >"$TEST_ENGINE_PIDS"
}
