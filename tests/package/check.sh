#!/usr/bin/env bash
# Uses fiberio as another project would. The argument is a plain build of the library.
set -euo pipefail

library=${1:?usage: check.sh BUILD_FOLDER}
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
checkout=$(readlink -f "$here/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
prefix=$scratch/prefix
readme=$scratch/readme.cc

fail() {
  echo "package: $*" >&2
  exit 1
}

# consume NAME [OPTION...]: builds the consumer and runs its tests.
consume() {
  local build=$scratch/$1
  echo "package: $1"
  cmake -S "$here" -B "$build" -G Ninja --log-level=WARNING --no-warn-unused-cli \
    -DCMAKE_CXX_COMPILER=g++ -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DREADME_PROGRAM="$readme" \
    -DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON -DCMAKE_DISABLE_FIND_PACKAGE_benchmark=ON "${@:2}" >&2
  cmake --build "$build" >&2
  if grep '"command"' "$build/compile_commands.json" | grep -v -e -fstack-clash-protection; then
    fail "$1: the commands above lack -fstack-clash-protection"
  fi
  ctest --test-dir "$build" --output-on-failure --no-tests=error --timeout 120
}

# link MODULE INPUT...: makes a program of that name with pkg-config's flags alone.
link() {
  local flags
  flags=$(PKG_CONFIG_PATH=$(echo "$prefix"/lib*/pkgconfig) pkg-config --cflags --libs "$1")
  [[ $flags == *-fstack-clash-protection* ]] || fail "$1.pc lacks -fstack-clash-protection"
  xargs g++ -o "$scratch/$1" "${@:2}" <<<"$flags"
}

first_program() {
  awk '/^```$/ && inside { exit } inside { print } /^```cpp$/ { inside = 1 }' "$checkout/$1"
}

# On a port that is sure to be free.
first_program README.md | sed -E 's/"127\.0\.0\.1:[0-9]+"/"127.0.0.1:0"/' >"$readme"
grep -qF '"127.0.0.1:0"' "$readme" || fail "the README's first program does not listen on loopback"

cpack --config "$library/CPackConfig.cmake" -G TGZ -B "$scratch" >&2
mkdir "$prefix"
tar --extract --file "$scratch"/fiberio-*.tar.gz --directory "$prefix" --strip-components=1
included=$(ls -A "$prefix/include")
[[ $included == fiberio ]] || fail "include/ should hold only fiberio/, but holds: $included"

[[ -f $prefix/share/fiberio/fiberio-gdb.py ]] || fail "the gdb script is not installed"

consume installed -DCMAKE_PREFIX_PATH="$prefix"

echo "package: pkg-config"
objects=$scratch/installed/CMakeFiles
link fiberio -std=c++20 "$readme"
"$here/check_echo.sh" "$scratch/fiberio"
link fiberio-hooks "$objects"/uses_hooks.dir/*.o "$scratch/installed/libblocking_library.so" \
  "-Wl,-rpath,$scratch/installed"
timeout 120 "$scratch/fiberio-hooks"
link fiberio-tls "$objects"/uses_tls.dir/*.o
"$scratch/fiberio-tls"
for name in asio debug testing; do  # All that they need must be there, whatever a program uses.
  link "fiberio-$name" "$(find "$objects/readme.dir" -name '*.o')" \
    -Wl,--whole-archive "$prefix"/lib*/"libfiberio_$name.a" -Wl,--no-whole-archive
done

# The other consumers show that nothing else needs Google Benchmark.
echo "package: bench"
first_program docs/benchmarks.md >"$scratch/manual.cc"
configure_bench() {
  cmake -S "$here/bench" -B "$scratch/bench" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=g++ \
    -DCMAKE_PREFIX_PATH="$prefix" -DMANUAL_PROGRAM="$scratch/manual.cc" "$@"
}
refusal=$(configure_bench -DCMAKE_DISABLE_FIND_PACKAGE_benchmark=ON 2>&1) || true
[[ $refusal == *"fiberio::bench needs Google Benchmark"* ]] || fail "no cause is named in: $refusal"
configure_bench -DCMAKE_DISABLE_FIND_PACKAGE_benchmark=OFF >&2
cmake --build "$scratch/bench" >&2
timeout 120 "$here/bench/check.sh" "$scratch/bench"
link fiberio-bench "$(find "$scratch/bench/CMakeFiles/manual.dir" -name '*.o')"
"$scratch/fiberio-bench" --help >/dev/null

# The installed library is not instrumented, so it has to notice the sanitizer when it runs.
for sanitizer in address thread; do
  consume "installed-$sanitizer" -DCMAKE_PREFIX_PATH="$prefix" \
    -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=$sanitizer"
done

# Git serves the last commit, whatever the working tree holds. The installed library was static.
consume fetched -DCMAKE_CXX_STANDARD=23 -DCMAKE_UNITY_BUILD=ON -DBUILD_SHARED_LIBS=ON \
  -DFIBERIO_URL="file://$checkout" -DFIBERIO_COMMIT="$(git -C "$checkout" rev-parse HEAD)"
