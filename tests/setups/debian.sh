# shellcheck shell=bash
# The README's commands in a bare Debian 12, with nothing done first. The filters let them install
# and build everything, and run little.

((EUID == 0)) || fail "this set-up needs root, for debootstrap and chroot"
need debootstrap git
bare=.build/debian
mirror=$(debian_mirror)
rm -rf --one-file-system $bare
mkdir -p $bare/fiberio
unshare --mount debootstrap --variant=minbase bookworm $bare "$mirror" >&2
git ls-files -z | tar --create --null --files-from=- | tar --extract --directory=$bare/fiberio

# Its mounts, and whatever it leaves running, end with the namespaces.
in_bare() {
  # shellcheck disable=SC2016  # The inner shell expands these.
  unshare --mount --pid --fork --kill-child --mount-proc=$bare/proc bash -ec '
    mount --rbind /dev "$0/dev"
    mount --rbind /sys "$0/sys"
    chroot "$0" env --ignore-environment --chdir=/fiberio PATH=/usr/sbin:/usr/bin "$@"' \
    $bare CMAKE_BUILD_PARALLEL_LEVEL="${jobs:?}" "$@"
}

in_bare ./run test --tests-regex '^(examples|timers)$'
in_bare ./run bench --benchmark_filter=yield
in_bare ./run example hello
