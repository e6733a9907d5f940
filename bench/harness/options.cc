#include "harness/options.h"

#include <cstdlib>
#include <iostream>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <benchmark/benchmark.h>

#include "harness/fresh_process.h"

namespace fiberio::bench {
namespace {

constexpr int kMaxRounds = 1000;

constinit Backend backend_flag = Backend::epoll;
constinit bool both_backends_flag = false;

[[noreturn]] void print_help() {
  const Options defaults;
  std::cout
      << "Usage: ./run bench [clients] [flags]\n"
      << "       ./run compare [flags]\n"
      << "Measures each policy beside Boost.Fiber, libuv and the bare floors.\n"
      << "With \"clients\", measures fiberio::hooks instead, under real clients and servers.\n"
      << "\"compare\" adds Asio, Tokio and Go, and sweeps over sizes and worker counts.\n\n"
      << "  --backend=NAME            epoll (bench), io_uring or both (compare), for most rows\n"
      << "  --json                    print JSON instead of the table\n"
      << "  --rounds=N                runs of each contender (" << defaults.rounds << ")\n"
      << "  --parked=N                fibers in the memory row (" << defaults.parked << ")\n"
      << "  --breadth-first           also run the Skynets that take gigabytes\n"
      << "  --benchmark_filter=REGEX  run only the names that match, such as yield/2/sticky\n"
      << "  --benchmark_list_tests    list the names\n"
      << "  --benchmark_out=FILE      also write JSON to FILE\n\n"
      << "For compare:\n"
      << "  --peer=PROGRAM            also measure this program; see docs/comparison.md\n"
      << "  --out=FOLDER              where the JSON, Markdown and chart go (.build/compare)\n"
      << std::flush;
  std::_Exit(EXIT_SUCCESS);
}

[[noreturn]] void reject(const std::string& reason) {
  std::cerr << "fiberio_bench: " << reason << " (see --help)\n";
  std::_Exit(kUsageError);
}

struct Flag {
  std::string name;
  std::string value;
};

Flag split(const std::string& argument) {
  const auto equals = argument.find('=');
  if (equals == std::string::npos) return {.name = argument, .value = ""};
  return {.name = argument.substr(0, equals), .value = argument.substr(equals + 1)};
}

int parse_count(const Flag& flag, int most) {
  int count = 0;
  if (!absl::SimpleAtoi(flag.value, &count) || count < 1 || count > most) {
    reject(absl::StrCat(flag.name, "=N takes a whole number from 1 to ", most, ", not \"",
                        flag.value, "\""));
  }
  return count;
}

Format parse_format(const Flag& flag) {
  if (flag.value == "console") return Format::table;
  if (flag.value == "json") return Format::json;
  reject(absl::StrCat(flag.name, " takes console or json, not \"", flag.value, "\""));
}

Backend parse_usable_backend(const Flag& flag) {
  const absl::StatusOr<Backend> named = parse_backend(flag.value);
  const absl::Status usable = named.ok() ? check_backend(*named) : named.status();
  if (!usable.ok()) reject(std::string(usable.message()));
  return *named;
}

void choose_backend(const Flag& flag) {
  const bool both = absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(flag.value), "both");
  both_backends_flag = both && check_backend(Backend::io_uring).ok();
  backend_flag = both ? Backend::epoll : parse_usable_backend(flag);
}

void initialize_google_benchmark(std::vector<char*> arguments) {
  int count = static_cast<int>(arguments.size());
  // Left to itself, the library answers a bad value with its help and a successful exit.
  benchmark::Initialize(&count, arguments.data(),
                        [] { reject("a --benchmark_ flag has a bad value"); });
  if (count > 1) reject(absl::StrCat("unknown flag or bad value: ", arguments[1]));
}

}  // namespace

Options parse_options(int argc, char** argv) {
  const std::span arguments(argv, argc);
  Options options;
  options.command_line.assign(arguments.begin(), arguments.end());

  std::vector<char*> others = {arguments.front()};
  for (char* argument : arguments.subspan(1)) {
    const Flag flag = split(argument);
    if (flag.name == "--help" || flag.name == "-h") {
      print_help();
    } else if (flag.name == "--json" && flag.value.empty()) {
      options.format = Format::json;
    } else if (flag.name == "--benchmark_format") {
      options.format = parse_format(flag);
    } else if (flag.name == "--backend") {
      choose_backend(flag);
    } else if (flag.name == "--peer" && !flag.value.empty()) {
      options.peer_programs.push_back(flag.value);
    } else if (flag.name == "--out" && !flag.value.empty()) {
      options.out_folder = flag.value;
    } else if (flag.name == "--rounds") {
      options.rounds = parse_count(flag, kMaxRounds);
    } else if (flag.name == "--parked") {
      options.parked = parse_count(flag, std::numeric_limits<int>::max());
    } else if (flag.name == "--breadth-first" && flag.value.empty()) {
      options.breadth_first = true;
    } else if (flag.name == "--child") {
      options.child = flag.value;
    } else {
      others.push_back(argument);
    }
  }
  initialize_google_benchmark(others);
  return options;
}

Backend chosen_backend() { return backend_flag; }

bool uses_both_backends() { return both_backends_flag; }

}  // namespace fiberio::bench
