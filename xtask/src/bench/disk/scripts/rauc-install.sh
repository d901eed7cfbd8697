# Runs on a bus and in a mount namespace of its own. Installs the bundle $1 into the device $3,
# while $2 is the running slot, and writes the seconds that it took to the file `seconds`.
export DBUS_STARTER_BUS_TYPE=session
mkdir -p mnt data
cat >system.conf <<END
[system]
compatible=bench
bootloader=noop
mountprefix=$PWD/mnt
data-directory=$PWD/data
[keyring]
path=cert.pem
[slot.rootfs.0]
device=$2
type=raw
bootname=A
[slot.rootfs.1]
device=$3
type=raw
bootname=B
END
rauc service --conf=system.conf --override-boot-slot=A &
trap "kill $!" EXIT
tries=0
until rauc status >/dev/null 2>&1; do [ $((tries += 1)) -lt 300 ]; sleep 0.1; done
start=$(date +%s.%N)
rauc install "$1"
echo "$start $(date +%s.%N)" | awk '{ print $2 - $1 }' >seconds
