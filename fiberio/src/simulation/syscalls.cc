// Unpacks the arguments of the syscalls that the library makes, for an OpenFile. It knows only the
// forms that the library uses.

#include "simulation/syscalls.h"

#include <linux/sockios.h>

#include <algorithm>
#include <cstring>

namespace fiberio::detail {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local World* world_of_thread = nullptr;

// Finds the file for a call of the running fiber.
IoResult find_file(int fd, OpenFile*& file) {
  World& world = *world_of_thread;
  const DescriptorTable::Entry* entry = world.descriptors.find(fd);
  if (entry == nullptr) return kNotOpen;
  file = entry->file.get();
  const bool is_caller_gone = world.is_unwinding() && world.process().has_crashed();
  return file == nullptr || is_caller_gone ? kHasCrashed : IoResult();
}

// Points one entry of a table at `Simulated`, which takes the file in place of the descriptor.
template <auto kEntry, class Simulated>
void simulate_call(Libc& table, Simulated /*function*/) {
  table.*kEntry = []<class... Arguments>(int fd, Arguments... arguments) {
    using Result = decltype((libc.*kEntry)(fd, arguments...));
    if (!is_simulated(fd)) return (libc.*kEntry)(fd, arguments...);
    OpenFile* file = nullptr;
    const IoResult found = find_file(fd, file);
    return static_cast<Result>(as_from_libc(found.ok() ? Simulated()(*file, arguments...) : found));
  };
}

// Passes the result on, and if it is a success stores the address that came with it.
IoResult give_address(IoResult result, const Address& address, void* place, socklen_t* size) {
  if (!result.ok() || place == nullptr) return result;
  std::memcpy(place, address.data(), std::min(*size, address.size()));
  *size = address.size();
  return result;
}

IoResult send_to(OpenFile& file, std::span<const iovec> pieces, const void* to, socklen_t size) {
  if (to == nullptr) return file.send(pieces, nullptr);
  const Address address(static_cast<const sockaddr*>(to), size);
  return file.send(pieces, &address);
}

IoResult send_whole(OpenFile& file, const msghdr& message) {
  return send_to(file, {message.msg_iov, message.msg_iovlen}, message.msg_name,
                 message.msg_namelen);
}

IoResult receive_from(OpenFile& file, void* data, std::size_t size, void* from,
                      socklen_t* from_size) {
  Address address;
  const IoResult result = file.receive({static_cast<char*>(data), size}, &address);
  return give_address(result, address, from, from_size);
}

IoResult receive_whole(OpenFile& file, msghdr& message) {
  message.msg_controllen = 0;
  return receive_from(file, message.msg_iov->iov_base, message.msg_iov->iov_len, message.msg_name,
                      &message.msg_namelen);
}

template <class Transfer>
IoResult transfer_each(OpenFile& file, std::span<mmsghdr> messages, Transfer transfer) {
  std::size_t count = 0;
  for (mmsghdr& message : messages) {
    const IoResult result = transfer(file, message.msg_hdr);
    if (!result.ok()) return count > 0 ? IoResult{.value = count} : result;
    message.msg_len = static_cast<unsigned>(result.value);
    ++count;
  }
  return {.value = count};
}

void simulate_connecting(Libc& table) {
  simulate_call<&Libc::bind>(table, [](OpenFile& file, const sockaddr* address, socklen_t size) {
    return file.bind(Address(address, size));
  });
  simulate_call<&Libc::listen>(table,
                               [](OpenFile& file, int /*backlog*/) { return file.listen(); });
  simulate_call<&Libc::connect>(table, [](OpenFile& file, const sockaddr* address, socklen_t size) {
    return file.connect(Address(address, size));
  });
  simulate_call<&Libc::accept4>(
      table, [](OpenFile& file, sockaddr* peer, socklen_t* size, int /*flags*/) {
        std::shared_ptr<OpenFile> accepted;
        if (const IoResult result = file.accept(accepted); !result.ok()) return result;
        Address address;
        give_address(accepted->get_peer_address(address), address, peer, size);
        DescriptorTable& descriptors = world_of_thread->descriptors;
        return IoResult::from_syscall(
            descriptors.add(std::move(accepted), *descriptors.find(file.context->fd())->owner));
      });
  simulate_call<&Libc::shutdown>(table, [](OpenFile& file, int how) {
    return how == SHUT_WR ? file.shut_down_writing() : IoResult::failure(EINVAL);
  });
}

void simulate_transfers(Libc& table) {
  simulate_call<&Libc::send>(
      table, [](OpenFile& file, const void* data, std::size_t size, int /*flags*/) {
        const iovec whole = {.iov_base = const_cast<void*>(data), .iov_len = size};
        return file.send({&whole, 1}, nullptr);
      });
  simulate_call<&Libc::sendto>(table, [](OpenFile& file, const void* data, std::size_t size,
                                         int /*flags*/, const sockaddr* to, socklen_t to_size) {
    const iovec whole = {.iov_base = const_cast<void*>(data), .iov_len = size};
    return send_to(file, {&whole, 1}, to, to_size);
  });
  simulate_call<&Libc::sendmsg>(table, [](OpenFile& file, const msghdr* message, int /*flags*/) {
    return send_whole(file, *message);
  });
  simulate_call<&Libc::sendmmsg>(
      table, [](OpenFile& file, mmsghdr* messages, unsigned count, int /*flags*/) {
        return transfer_each(file, {messages, count}, send_whole);
      });
  simulate_call<&Libc::recv>(table,
                             [](OpenFile& file, void* data, std::size_t size, int /*flags*/) {
                               return file.receive({static_cast<char*>(data), size}, nullptr);
                             });
  simulate_call<&Libc::recvfrom>(
      table, [](OpenFile& file, void* data, std::size_t size, int /*flags*/, sockaddr* from,
                socklen_t* from_size) { return receive_from(file, data, size, from, from_size); });
  simulate_call<&Libc::recvmsg>(table, [](OpenFile& file, msghdr* message, int /*flags*/) {
    return receive_whole(file, *message);
  });
  simulate_call<&Libc::recvmmsg>(table, [](OpenFile& file, mmsghdr* messages, unsigned count,
                                           int /*flags*/, auto /*timeout*/) {
    return transfer_each(file, {messages, count}, receive_whole);
  });
}

void simulate_settings(Libc& table) {
  simulate_call<&Libc::getsockname>(table, [](OpenFile& file, sockaddr* place, socklen_t* size) {
    Address address;
    return give_address(file.get_local_address(address), address, place, size);
  });
  simulate_call<&Libc::getpeername>(table, [](OpenFile& file, sockaddr* place, socklen_t* size) {
    Address address;
    return give_address(file.get_peer_address(address), address, place, size);
  });
  simulate_call<&Libc::getsockopt>(
      table, [](OpenFile& file, int level, int name, void* place, const socklen_t* size) {
        const IoResult result = file.get_option(level, name);
        if (!result.ok()) return result;
        std::memset(place, 0, *size);
        const auto value = static_cast<int>(result.value);
        std::memcpy(place, &value,
                    std::min<std::size_t>(
                        *size, sizeof value));  // Both supported machines are little-endian.
        return IoResult();
      });
  simulate_call<&Libc::setsockopt>(
      table, [](OpenFile& file, int level, int name, const void* place, socklen_t /*size*/) {
        return file.set_option(level, name, *static_cast<const int*>(place));
      });
  simulate_call<&Libc::ioctl>(table, [](OpenFile& file, int query, int* answer) {
    const IoResult result = query == SIOCOUTQ ? file.unacknowledged() : IoResult::failure(ENOTTY);
    *answer = static_cast<int>(result.value);
    return IoResult::failure(result.error);
  });
  simulate_call<&Libc::fcntl>(table, [](OpenFile& /*file*/, int query) {
    return IoResult::from_syscall(query == F_GETFL ? O_RDWR | O_NONBLOCK : FD_CLOEXEC);
  });
}

void simulate_files(Libc& table) {
  simulate_call<&Libc::pread>(table,
                              [](OpenFile& file, void* data, std::size_t size, off_t offset) {
                                return file.read_at(offset, {static_cast<char*>(data), size});
                              });
  simulate_call<&Libc::pwrite>(
      table, [](OpenFile& file, const void* data, std::size_t size, off_t offset) {
        return file.write_at(offset, {static_cast<const char*>(data), size});
      });
  simulate_call<&Libc::fsync>(table, [](OpenFile& file) { return file.sync(); });
  simulate_call<&Libc::fstat>(table, [](OpenFile& file, struct stat* about) {
    *about = {};
    about->st_size = static_cast<off_t>(file.size().value);
    return IoResult();
  });
}

// Every caller has a timeout of zero.
int poll_either_kind(pollfd* entries, nfds_t count, int timeout) {
  int ready = 0;
  for (pollfd& entry : std::span(entries, count)) {
    if (is_simulated(entry.fd)) {
      OpenFile* file = nullptr;
      const IoResult found = find_file(entry.fd, file);
      const int events = found.ok() ? file->readiness() : POLLERR | POLLHUP;
      entry.revents = static_cast<short>(
          found.error == EBADF ? POLLNVAL : events & (entry.events | POLLERR | POLLHUP));
    } else if (libc.poll(&entry, 1, timeout) < 0) {
      return -1;
    }
    ready += entry.revents != 0 ? 1 : 0;
  }
  return ready;
}

Libc make_table() {
  Libc table = libc;
  simulate_connecting(table);
  simulate_transfers(table);
  simulate_settings(table);
  simulate_files(table);
  table.poll = poll_either_kind;
  // OpenFile::notify tells of every edge.
  table.epoll_ctl = [](int set, int operation, int fd, epoll_event* event) {
    return is_simulated(fd) ? 0 : libc.epoll_ctl(set, operation, fd, event);
  };
  table.close = [](int fd) {
    return is_simulated(fd) ? static_cast<int>(as_from_libc(world_of_thread->descriptors.close(fd)))
                            : libc.close(fd);
  };
  return table;
}

}  // namespace

SimulatedKernel::SimulatedKernel(World& world) {
  static const Libc table = make_table();
  world_of_thread = &world;
  kernel = &table;
}

SimulatedKernel::~SimulatedKernel() {
  kernel = &libc;
  world_of_thread = nullptr;
}

ssize_t as_from_libc(IoResult result) {
  if (result.ok()) return static_cast<ssize_t>(result.value);
  errno = result.error;
  return -1;
}

}  // namespace fiberio::detail
