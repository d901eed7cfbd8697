# A/B boot for osupgrade, with `scheme: rauc`. Compile it, and put it on the boot partition:
#
#   mkimage -T script -C none -d boot.cmd boot.scr
#
# Distro boot sets devtype and devnum. Each slot brings its own /boot/vmlinuz, or a /vmlinuz on a
# kernel partition of its own if kernel_part_a and kernel_part_b are set.
# A board replaces these defaults in its environment, to load a device tree or an initrd, say.

env exists part_a || setenv part_a 3
env exists part_b || setenv part_b 4
env exists kernel_args || setenv kernel_args panic=10
# A trial must not wait for its root for ever. Kernels before 6.5 ignore rootwait's
# limit, and get rootdelay instead.
env exists trial_args || setenv trial_args osupgrade.trial=1 rootwait=60 rootdelay=5
env exists kernel_part_a && setenv kernel_file /vmlinuz
env exists kernel_part_a || setenv kernel_file /boot/vmlinuz
env exists slot_load || setenv slot_load 'load ${devtype} ${devnum}:${slot_kernel_part} ${kernel_addr_r} ${kernel_file}'
env exists slot_start || setenv slot_start 'booti ${kernel_addr_r} - ${fdtcontroladdr}'
env exists slot_save || setenv slot_save saveenv

# With the variables lost, each slot gets one trial, until the agent marks one good.
# That is safe: a slot has no file system until it is whole, as its first blocks are written last.
if test -n "${BOOT_ORDER}"; then
  order="${BOOT_ORDER}"; lost=no
else
  order="A B"; lost=yes
fi

# In the last resort, a slot that has used its tries is still whole, and better than none.
# It is then no trial, so that the guard does not reboot it again.
for pass in first last-resort; do
  for name in ${order}; do
    go=no; spent=no
    if test "${name}" = A; then
      setenv slot_kernel_part ${kernel_part_a}
      setenv slot_part ${part_a}; go=yes; left="x${BOOT_A_LEFT}"
    elif test "${name}" = B; then
      setenv slot_kernel_part ${kernel_part_b}
      setenv slot_part ${part_b}; go=yes; left="x${BOOT_B_LEFT}"
    fi
    env exists slot_kernel_part || setenv slot_kernel_part ${slot_part}
    if test "${pass}" = first && test "${left}" = x0; then go=no; fi

    # Only a trial spends its try, so ordinary reboots never change the slot or wear the flash.
    if test "${go}" = yes && test "${OSUPGRADE_STATE}-${OSUPGRADE_SLOT}" = "trial-${name}"; then
      setenv BOOT_${name}_LEFT 0
      if run slot_save; then
        spent=yes
      else
        echo "osupgrade: cannot save the environment, so slot ${name} could not fall back: skipping it"
        go=no
      fi
    fi

    if test "${go}" = yes && run slot_load; then
      if test "${lost}" = yes; then
        setenv BOOT_${name}_LEFT 0
        if run slot_save; then spent=yes; fi
      fi
      args=rootwait
      if test "${spent}-${pass}" = yes-first; then args="${trial_args}"; fi
      # The quotes make the whole line one argument, since many builds take at most 16. A kernel
      # that started without it would have no root= and no panic=.
      if part uuid ${devtype} ${devnum}:${slot_part} slot_uuid; then
        if setenv bootargs "root=PARTUUID=${slot_uuid} ro osupgrade.slot=${name} ${args} ${kernel_args}"; then
          echo "osupgrade: booting slot ${name}"
          run slot_start
        fi
      fi
    fi
  done
done

echo "osupgrade: no slot can be booted"
sleep 30
reset
