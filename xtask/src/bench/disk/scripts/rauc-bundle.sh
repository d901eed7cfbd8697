# Makes the bundle $2 of the image $1, in the format $3: plain, or verity for adaptive updates.
[ -e cert.pem ] || openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=bench
mkdir content
cp "$1" content/root.img
printf '[update]\ncompatible=bench\n[bundle]\nformat=%s\n[image.rootfs]\nfilename=root.img\n' "$3" >content/manifest.raucm
[ "$3" = plain ] || echo adaptive=block-hash-index >>content/manifest.raucm
rauc bundle --cert=cert.pem --key=key.pem --mksquashfs-args='-comp zstd -Xcompression-level 6 -b 64k' content "$2"
rm -r content
