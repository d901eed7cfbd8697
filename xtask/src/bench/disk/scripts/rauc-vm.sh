# RAUC's adaptive mode needs dm-verity and NBD, so it gets a machine of its own.
# $1 is the guest's root, $2 the running slot, $3 the idle one, $4 the server's address, and $5
# the bundle's name there.
rm -rf guest
cp -a "$1" guest
cp cert.pem rauc-install.sh guest
cat >guest/init <<END
#!/bin/sh -e
export PATH=/usr/sbin:/usr/bin
modprobe -a virtio_pci virtio_blk virtio_net nbd dm-verity squashfs
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
dbus-run-session sh -e /rauc-install.sh http://10.0.2.100/$5 /dev/vda /dev/vdb
sync
echo INSTALLED
END
chmod +x guest/init
mke2fs -q -F -t ext4 -d guest guest.img 1G
timeout 1800 qemu-system-x86_64 -L "$TOOLS/usr/share/qemu" -L "$TOOLS/usr/share/seabios" \
    -accel tcg -m 1024 -nodefaults -display none -no-reboot -serial file:console \
    -kernel "$1"/boot/vmlinuz-* -initrd "$1"/boot/initrd.img-* \
    -append 'root=/dev/nvme0n1 rw init=/init net.ifnames=0 console=ttyS0 quiet panic=-1' \
    -drive if=none,id=root,format=raw,file=guest.img -device nvme,drive=root,serial=1 \
    -drive "if=virtio,format=raw,snapshot=on,file=$2" -drive "if=virtio,format=raw,file=$3" \
    -netdev "user,id=net,restrict=on,guestfwd=tcp:10.0.2.100:80-cmd:socat - TCP:$4" \
    -device virtio-net-pci,netdev=net,romfile=
grep -q INSTALLED console || { tail -n 40 console; exit 1; }
