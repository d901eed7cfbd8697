# Process 1 of a real node. It starts in new mount, network, PID, IPC and UTS namespaces, so when
# it dies, all that it started and mounted goes too.
#
# $STATE is the node's directory, $CGROUPS lists its cgroups, and $RELAYS the addresses to forward.
set -eu
cd "$STATE"

if [ "${1:-}" != confined ]; then
    for cgroup in $CGROUPS; do
        mkdir -p "$cgroup"
        # A version 1 cpuset takes no process until it has CPUs and memory.
        for limit in cpuset.cpus cpuset.mems; do
            if [ -e "$cgroup/tasks" ] && [ -e "$cgroup/$limit" ]; then
                cat "$cgroup/../$limit" >"$cgroup/$limit"
            fi
        done
        echo $$ >"$cgroup/cgroup.procs"
    done
    exec unshare --cgroup sh "$0" confined
fi

# Show the node its own cgroups as the root.
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    umount /sys/fs/cgroup
    mount -t cgroup2 none /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    for controller in $(cat /sys/fs/cgroup/cgroup.controllers); do
        echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control
    done
else
    mount -t tmpfs none /sys/fs/cgroup
    for hierarchy in $(cut -d: -f2 /proc/self/cgroup); do
        mkdir "/sys/fs/cgroup/${hierarchy#name=}"
        case $hierarchy in name=*) options=none,$hierarchy ;; *) options=$hierarchy ;; esac
        mount -t cgroup -o "$options" none "/sys/fs/cgroup/${hierarchy#name=}"
    done
fi

mkdir -p var-lib sysctl
mount --bind var-lib /var/lib
mount -t tmpfs none /run
mount -t tmpfs none /var/log
mount --bind boot-id /proc/sys/kernel/random/boot_id
# The kubelet insists on these, and they belong to the whole machine. It gets copies.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1; do
    name=${setting%=*}
    echo "${setting#*=}" >"sysctl/${name#*/}"
    mount --bind "sysctl/${name#*/}" "/proc/sys/$name"
done
mount --make-rshared /

busybox hostname "$NODE_NAME"
busybox ip link set lo up
busybox ip address add "$NODE_ADDRESS/32" dev lo
busybox ip address add "$API_SERVICE_ADDRESS/32" dev lo
# There is no route out. Each relay leads through a Unix socket to a port of the test's loopback.
for address in $RELAYS; do
    socat "TCP-LISTEN:${address#*:},bind=${address%:*},fork,reuseaddr" \
        "UNIX-CONNECT:relay-${address#*:}" &
done

containerd --config containerd.toml >>containerd.log 2>&1 &
until ctr version >/dev/null 2>&1; do sleep 0.2; done
for image in import/*; do
    [ -e "$image" ] || continue
    ctr --namespace k8s.io images import "$image"
    rm "$image"
done
# The kubelet exits if containerd's CRI plugin is not ready yet, so it is restarted as systemd would.
until "$KUBELET" --config kubelet.json --kubeconfig kubeconfig --node-ip "$NODE_ADDRESS"; do
    sleep 1
done &
wait
