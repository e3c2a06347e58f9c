#!/usr/bin/env bash
# Runs a command, as root, where a kubelet cannot harm this machine: in cgroups and namespaces of its own,
# with the kernel's settings read-only. Everything that it starts ends with it.
set -euo pipefail

if [[ ${1:-} != --inside ]]; then
  [[ $EUID == 0 ]] || { echo "a kubelet needs root" >&2; exit 2; }
  # A kubelet removes the cgroups that it does not know, so it gets a new one as its root.
  cgroups=()
  while IFS=: read -r _ controllers own; do
    if [[ $controllers ]]; then
      mount=$(findmnt -rn -t cgroup -O "${controllers%%,*}" -o TARGET | head -1)
    else
      # On cgroup v2, only a cgroup without processes can pass its controllers on.
      mount=$(findmnt -rn -t cgroup2 -o TARGET | head -1) own=
    fi
    [[ $mount ]] && cgroups+=("$mount${own%/}/kubeplace-node-$$")
  done < /proc/self/cgroup
  trap 'for _ in {1..50}; do find "${cgroups[@]}" -depth -type d -delete 2>/dev/null && break; sleep 0.1; done' EXIT
  mkdir "${cgroups[@]}"
  (
    for cgroup in "${cgroups[@]}"; do
      for file in cpuset.cpus cpuset.mems; do
        [[ -f $cgroup/tasks && -f $cgroup/$file ]] && cat "$cgroup/../$file" > "$cgroup/$file"
      done
      echo "$BASHPID" > "$cgroup/cgroup.procs"
    done
    exec unshare --cgroup --mount --net --uts --ipc --pid --kill-child --mount-proc "$0" --inside "$@"
  )
  exit
fi
shift

hierarchies=$(findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS)
umount --recursive /sys
mount -t sysfs -o ro sysfs /sys
[[ $hierarchies == "/sys/fs/cgroup cgroup2"* ]] || mount -t tmpfs tmpfs /sys/fs/cgroup
while read -r target type options; do
  mkdir -p "$target"
  mount -t "$type" -o "$(sed -E 's/,release_agent=[^,]*//' <<< "$options")" "$type" "$target"
done <<< "$hierarchies"
if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
  mkdir /sys/fs/cgroup/init
  echo 1 > /sys/fs/cgroup/init/cgroup.procs
fi

for folder in /run /var/lib /var/log /var/tmp; do
  mount -t tmpfs tmpfs "$folder"
done
# Our own stand-ins for cards appear in /dev, so it is ours too.
mkdir /run/dev
mount -t tmpfs -o mode=755 tmpfs /run/dev
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} /run/dev
ln -s null /run/dev/kmsg
mkdir /run/dev/shm /run/dev/pts
mount --move /run/dev /dev
mount -t tmpfs tmpfs /dev/shm

hostname node
ip link set lo up
echo 1 > /proc/sys/net/ipv4/ip_forward
# The network's settings are this namespace's own, and stay writable.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
  cat "/proc/sys/$setting" > "/run/${setting//\//.}"
  mount --bind "/run/${setting//\//.}" "/proc/sys/$setting"
done
mount --make-rshared /

# This shell stays as process 1, which reaps orphans.
KUBEPLACE_CONFINED=1 "$@"
