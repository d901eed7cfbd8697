# Makes base.img, security.img and kubernetes.img here, each also in zstd.
# $1 and $2 are the directories of kubelet and kubeadm 1.34.0 and 1.34.3.
packages=systemd,systemd-sysv,udev,containerd,runc,iptables,iproute2,openssh-server,ca-certificates,curl,conntrack
image() {
    cp "$2/kubelet" "$2/kubeadm" root/usr/bin
    mke2fs -q -t ext4 -b 4096 -d root "$1.img" 1G
    zstd -q -3 "$1.img"
}
# By default mmdebstrap adds the security and updates suites. This prefers the release to them.
mmdebstrap --quiet --variant=minbase --include=$packages --aptopt='APT::Default-Release "bookworm"' bookworm root
image base "$1"
rm -rf --one-file-system root
mmdebstrap --quiet --variant=minbase --include=$packages bookworm root
image security "$1"
image kubernetes "$2"
rm -rf --one-file-system root
