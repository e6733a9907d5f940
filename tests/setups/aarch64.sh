# shellcheck shell=bash
# Debian's cross-compiler and qemu-user, without liburing.

# An apt with its own sources and state leaves this machine's architectures alone.
unpack_sysroot() {
  local folder=$PWD/.build/arm64 mirror archive
  local apt=(apt-get --yes --quiet -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State="$folder" -o Dir::State::status=/dev/null -o Dir::Cache="$folder"
    -o Dir::Etc::SourceList="$folder/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o Debug::NoLocking=true)
  mirror=$(debian_mirror)
  rm -rf "$folder"
  mkdir -p "$folder"/{lists,archives}/partial
  echo "deb [arch=arm64] $mirror bookworm main" >"$folder/sources.list"
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends \
    libboost-context-dev libabsl-dev libssl-dev libgtest-dev libgmock-dev libuv1-dev
  for archive in "$folder"/archives/*.deb; do dpkg --extract "$archive" "$folder/unpacked"; done
  mv "$folder/unpacked" "$folder/sysroot"
} >&2

need g++-aarch64-linux-gnu qemu-user
[[ -d .build/arm64/sysroot ]] || unpack_sysroot
configure aarch64 -DFIBERIO_BUILD_TESTS=ON
build aarch64 tests/all

left_out=(
  # qemu-user refuses seccomp filters,
  '*/mprotect' '*OnAnOldKernel*' '*WhileMappingsHaveRunOut*' '*WithoutGuardMarkers*'
  '*WithoutMembarrier' 'FileCloseTest.*' '*DoesNotStopInSilence'
  # ignores RLIMIT_AS,
  '*AddressSpace*' '*CachesCouldHoldEveryStack'
  # has a thread and a last word of its own,
  '*StartsNoThread*' '*OnOneThread*' '*WithNoFormerHandler*'
  # cannot start threads in a child that was forked beside others,
  '*ItsCopyOfABusyPool'
  # hides the program's symbols from abseil,
  '*EveryWorkerIsStuck' '*WhereAStuckWorkerIs*' '*ShowsThatFiberToo' '*TakesABacktrace*'
  # runs out of memory under a test that maps hundreds of gigabytes,
  '*AHundredThousandTimers*'
  # reads a select's sets beyond the descriptor table,
  'Parity.SelectUpdates*'
  # supports only some uses of clone, and no MADV_WIPEONFORK,
  '*IsWaitedForAsAClone*' '*AChildOfClone*'
  # has a recvmmsg and a sendmmsg of its own making,
  'Transfers.RecvmmsgWaits*' 'Transfers.SendmmsgSends*'
  # shows the host's syscall numbers in /proc,
  'ThreadWaitDeathTest.*'
  # gives a socket no SO_COOKIE, so that a negative timeout would pass to every later one,
  'Transfers.ANegativeSocketTimeout*'
  # and lacks preadv2.
  'Parity.FilesDevices*' '*FilesThatNeverPollAsReady*'
)
GTEST_FILTER=$(IFS=: && echo "-${left_out[*]}")
export GTEST_FILTER

# Tests start other programs, so the kernel has to hand aarch64 files to qemu. Since Linux 6.7 a
# user namespace can have such a rule to itself. It matches the ELF header's type and machine.
# shellcheck disable=SC2016  # The inner shell expands these.
exec unshare --map-root-user --mount bash -ec '
  rules=/proc/sys/fs/binfmt_misc
  mount -t binfmt_misc none $rules || { echo "this set-up needs Linux 6.7 or later" >&2; exit 1; }
  echo ":aarch64:M:16:\x02\x00\xb7\x00:\xfe\xff\xff\xff:/usr/bin/qemu-aarch64:" >$rules/register
  exec ctest --preset "$@"' - "$@"
