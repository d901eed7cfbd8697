# What a real board's U-Boot has built in, and Debian's build for QEMU lacks: defaults, a stored
# environment, and a search of NVMe disks for the boot script.
setenv kernel_args console=ttyS0 quiet panic=-1 rootdelay=0 mitigations=off nokaslr cryptomgr.notests
nvme scan
nvme read 0x6000000 0x800 0x20
setenv slot_save 'env export -c -s 0x4000 0x6000000 && nvme write 0x6000000 0x800 0x20'
env import -c 0x6000000 0x4000
setenv slot_start 'zboot ${kernel_addr_r}'
setenv devtype nvme
setenv devnum 0
load nvme 0:2 0x6100000 boot.scr
source 0x6100000
