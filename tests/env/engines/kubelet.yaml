apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
tlsCertFile: "@WORK@/node.crt"
tlsPrivateKeyFile: "@WORK@/node.key"
authentication:
  x509:
    clientCAFile: "@WORK@/node.crt"

# Take the machine as it is.
failSwapOn: false
makeIPTablesUtilChains: false
maxOpenFiles: @FILES@
oomScoreAdj: 0
protectKernelDefaults: true
resolvConf: ""
volumePluginDir: /run/volume-plugins

# However full the disk, keep the pods, and the images: there is nowhere to pull them from.
evictionHard:
  memory.available: 50Mi
imageGCHighThresholdPercent: 100

# Tests start pods in bursts.
kubeAPIQPS: 500
kubeAPIBurst: 1000
maxPods: 250
