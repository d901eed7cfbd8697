# Makes the images here, each also in zstd: base.img, security.img and kubernetes.img; old-kernel.img
# and kernel.img; and the first two as NAME-erofs.img and NAME-squashfs.img.
# $1 and $2 are the directories of kubelet and kubeadm 1.34.0 and 1.34.3.
packages=systemd,systemd-sysv,udev,containerd,runc,iptables,iproute2,openssh-server,ca-certificates,curl,conntrack
image() {
    cp "$2/kubelet" "$2/kubeadm" root/usr/bin
    mke2fs -q -t ext4 -b 4096 -d root "$1.img" 1G
}
read_only_images() {
    mkfs.erofs --quiet "$1-erofs.img" root
    mksquashfs root "$1-squashfs.img" -quiet -no-progress
}
# By default mmdebstrap adds the security and updates suites. This prefers the release to them.
mmdebstrap --quiet --variant=minbase --include=$packages --aptopt='APT::Default-Release "bookworm"' bookworm root
image base "$1"
read_only_images base
rm -rf --one-file-system root
# The hook downloads the two latest kernels for clouds, while apt still has its lists.
mkdir kernels
mmdebstrap --quiet --variant=minbase --include=$packages --customize-hook='
    cd kernels && export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" &&
    apt-get -qq -oAPT::Sandbox::User=root download $(apt-cache pkgnames linux-image-6.1. |
        grep -E "^linux-image-[0-9.-]+-cloud-amd64$" | sort -V | tail -n 2)' bookworm root
image security "$1"
read_only_images security
image kubernetes "$2"
set -- "$1" $(ls kernels/*.deb | sort -V)
for name in old-kernel kernel; do
    rm -rf root/boot/* root/usr/lib/modules root/usr/share/doc/linux-image-*
    dpkg-deb --fsys-tarfile "$2" | tar -x --keep-directory-symlink -C root
    image $name "$1"
    set -- "$1" "$3"
done
rm -rf --one-file-system root kernels
zstd -q -3 ./*.img
