# shellcheck shell=bash
# The box: namespaces and cgroups that keep an engine's mounts, ports and processes apart from the
# machine's. It is no security boundary. $work is its directory, and $box the pid of its init.

declare work box

# retry SECONDS COMMAND...
retry() {
    local deadline=$((SECONDS + $1)) said
    shift
    until said=$("$@" 2>&1); do
        if ((SECONDS > deadline)); then
            echo "Timed out on: $*${said:+$'\n'$said}" >&2
            return 1
        fi
        sleep 0.1
    done
}

# write_program FILE COMMAND...: the program adds its own arguments to the command.
write_program() {
    local file=$1
    shift
    printf '#!/bin/bash\nexec %s "$@"\n' "${*@Q}" >"$file"
    chmod 755 "$file"
}

# Creates a cgroup below the caller's in each hierarchy, so that the caller's limits still apply.
create_cgroups() {
    local controllers own filter top group
    while IFS=: read -r _ controllers own; do
        filter=(--types cgroup2)
        [[ ! $controllers ]] || filter=(--types cgroup --options "$controllers")
        top=$(findmnt --noheadings --first-only --output TARGET "${filter[@]}") || continue
        group=$top${own%/}/sandpit-${work##*/}
        echo "$group $top ${filter[1]} ${controllers:-rw}" >>"$work/cgroups"
        mkdir "$group"
        # A new cpuset is empty, and refuses processes.
        [[ ! -e $group/cpuset.mems ]] || cp "$group"/../cpuset.{cpus,mems} "$group"
    done </proc/self/cgroup
}

enter_cgroups() {
    local group
    while read -r group _; do
        echo "$BASHPID" >"$group/cgroup.procs"
    done <"$work/cgroups"
}

# When remounted in a cgroup namespace, each hierarchy has the box's cgroup as its root.
mount_cgroups() {
    local top type options
    umount --recursive /sys/fs/cgroup
    mount -t sysfs sysfs /sys
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    while read -r _ top type options; do
        mount --mkdir -t "$type" -o "$options" cgroup "$top"
    done <"$work/cgroups"
}

be_init() {
    mount_cgroups
    # A private /run lets the engines keep their default paths without seeing an installed engine's
    # state.
    mount -t tmpfs -o mode=755 tmpfs /run
    mount -t tmpfs -o mode=755 tmpfs /var/log
    mount --bind "$work/state" /var/lib
    mount --make-rshared /
    ip link set lo up
    exec catatonit -P
}

# The parent-death signal ends the box even if this script is killed outright.
create_box() {
    create_cgroups
    mkdir -m 711 "$work/state"
    (
        enter_cgroups
        work=$work exec setsid setpriv --pdeathsig KILL \
            unshare --cgroup --ipc --mount --net --pid --uts --mount-proc --kill-child \
            bash -euc 'source tests/env/engines/box.sh; be_init'
    ) </dev/null &>"$work/log/box" &
    disown
    retry 10 pgrep --parent $! --exact catatonit
    box=$(pgrep --parent $!)
}

# Clears the caller's environment, whose proxies are unreachable from the box.
in_box() (
    enter_cgroups
    exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run \
        nsenter --target "$box" --cgroup --ipc --mount --net --pid --uts "$@"
)

# daemon LOG COMMAND...: the box's init adopts it.
daemon() {
    in_box setsid --fork "${@:2}" </dev/null &>>"$work/log/$1"
}

# daemon_pid NAME: its pid outside the box.
daemon_pid() {
    pgrep --parent "$box" --oldest --exact "$1"
}

remove_cgroups() {
    local group pids left=0
    while read -r group _; do
        [[ -d $group ]] || continue
        mapfile -t pids < <(find "$group" -name cgroup.procs -exec cat {} +)
        ((${#pids[@]} == 0)) || kill -KILL "${pids[@]}"
        # Frozen processes outlast SIGKILL.
        find "$group" -name freezer.state -exec tee {} + <<<THAWED >/dev/null
        find "$group" -type d -delete || left=1
    done <"$work/cgroups"
    return "$left"
}

remove_box() {
    [[ ! -e $work/cgroups ]] || retry 60 remove_cgroups
}
