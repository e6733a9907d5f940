fiberio_add_layer(fiberio fiberio
  src/base/clock.cc
  src/base/signal_handler.cc
  src/base/status.cc
  src/base/words.cc
  src/blocking/blocking_call.cc
  src/blocking/blocking_pool.cc
  src/blocking/offload.cc
  src/blocking/thread_pool.cc
  src/callbacks/events.cc
  src/callbacks/post.cc
  src/callbacks/signals.cc
  src/callbacks/timer.cc
  src/callbacks/timer_hub.cc
  src/callbacks/trigger.cc
  src/callbacks/watcher.cc
  src/context/sanitizers.cc
  src/context/saved_frame.cc
  src/context/signal_stack.cc
  src/context/slab.cc
  src/context/stack_allocator.cc
  src/context/stack_pool.cc
  src/context/switch.cc
  src/context/trim.cc
  src/file/file.cc
  src/file/file_handle.cc
  src/file/off_worker.cc
  src/file/page_cache.cc
  src/io/blocking_file.cc
  src/io/delivery.cc
  src/io/descriptor.cc
  src/io/descriptor_read.cc
  src/io/descriptor_stream.cc
  src/io/exit_entry.cc
  src/io/fd_operation.cc
  src/io/fd_state.cc
  src/io/fd_stream.cc
  src/io/io_buffer.cc
  src/io/lingering_close.cc
  src/io/readiness.cc
  src/io/stream.cc
  src/io/stream_target.cc
  src/net/address.cc
  src/net/blocking_accept.cc
  src/net/endpoint.cc
  src/net/lookup.cc
  src/net/resolve.cc
  src/net/serve.cc
  src/net/socket.cc
  src/net/socket_file.cc
  src/net/tcp_connect.cc
  src/net/tcp_listener.cc
  src/net/tcp_stream.cc
  src/net/udp_receive.cc
  src/net/udp_send.cc
  src/net/udp_socket.cc
  src/net/unix_socket.cc
  src/process/child.cc
  src/process/clone_and_exec.cc
  src/process/command.cc
  src/process/launch.cc
  src/process/process.cc
  src/process/run_process.cc
  src/runtime/cpu_count.cc
  src/runtime/debugger_map.cc
  src/runtime/launcher.cc
  src/runtime/runtime.cc
  src/runtime/runtime_state.cc
  src/runtime/wait_description.cc
  src/streams/buffered_reader.cc
  src/streams/copy.cc
  src/streams/memory_stream.cc
  src/streams/send_file.cc
  src/streams/splice_pipe.cc
  src/streams/write_queue.cc
  src/sync/any_case.cc
  src/sync/await_group.cc
  src/sync/barrier.cc
  src/sync/channel_core.cc
  src/sync/compound_select.cc
  src/sync/condition_variable.cc
  src/sync/event.cc
  src/sync/event_awaiter.cc
  src/sync/feed.cc
  src/sync/finish_case.cc
  src/sync/mutex.cc
  src/sync/select.cc
  src/sync/semaphore.cc
  src/sync/shared_mutex.cc
  src/sync/subscription.cc
  src/sync/sync_wait.cc
  src/sync/wait_group.cc
  src/task/coroutine.cc
  src/task/executor.cc
  src/task/failed_try.cc
  src/task/fiber_local.cc
  src/task/hooks_link.cc
  src/task/identity.cc
  src/task/inherited_local.cc
  src/task/join.cc
  src/task/overflow.cc
  src/task/placement.cc
  src/task/registry.cc
  src/task/run.cc
  src/task/scope.cc
  src/task/spawn.cc
  src/task/stop_token.cc
  src/task/sweeper.cc
  src/wait/cancel_group.cc
  src/wait/cancel_scope.cc
  src/wait/poll_set.cc
  src/wait/this_fiber.cc
  src/wait/thread_parker.cc
  src/wait/thread_role.cc
  src/wait/timeout.cc
  src/wait/waiter.cc
  src/worker/backend.cc
  src/worker/driver.cc
  src/worker/handoff.cc
  src/worker/idler.cc
  src/worker/monitor.cc
  src/worker/switcher.cc
  src/worker/ticker.cc
  src/worker/timer_queue.cc
  src/worker/worker.cc)
target_link_libraries(fiberio
  PUBLIC fiberio::reactor fiberio::schedulers absl::any_invocable absl::function_ref absl::status absl::statusor Threads::Threads
  PRIVATE fiberio::timers Boost::context absl::cleanup absl::cord absl::strings)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_UNITY_BUILD)  # It halves the time that a build takes.
  target_precompile_headers(fiberio PRIVATE
    <mutex> <thread> <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/functional/any_invocable.h>
    <absl/container/inlined_vector.h> <boost/intrusive/list.hpp>)
endif()

fiberio_add_library(fiberio_testing testing
  src/simulation/descriptor_table.cc
  src/simulation/disk.cc
  src/simulation/faults.cc
  src/simulation/history.cc
  src/simulation/network.cc
  src/simulation/simulated_pool.cc
  src/simulation/simulated_socket.cc
  src/simulation/syscalls.cc
  src/simulation/tcp_keepalive.cc
  src/simulation/tcp_socket.cc
  src/simulation/udp_socket.cc
  src/simulation/unwinding.cc
  src/simulation/world.cc
  src/simulation/world_crash.cc
  src/testing/check_policy.cc
  src/testing/hosts.cc
  src/testing/pct_policy.cc
  src/testing/policy_auditor.cc
  src/testing/policy_trial.cc
  src/testing/policy_workloads.cc
  src/testing/scheduler.cc
  src/testing/shrink.cc
  src/testing/simulator.cc
  src/testing/testing.cc
  src/testing/thread_wait_alarm.cc)
# It builds in a third of the time.
set_target_properties(fiberio_testing PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
target_link_libraries(fiberio_testing
  PUBLIC fiberio::fiberio PRIVATE fiberio::timers Boost::context absl::cleanup absl::cord absl::strings)
install(TARGETS fiberio_testing EXPORT fiberio)

fiberio_add_library(fiberio_debug debug
  src/debug/backtrace.cc
  src/debug/chrome_json.cc
  src/debug/dump.cc
  src/debug/folding.cc
  src/debug/heat_map.cc
  src/debug/prometheus.cc
  src/debug/recorder.cc
  src/debug/sample.cc
  src/debug/trace_assembly.cc
  src/debug/tracer.cc
  src/debug/watchdog.cc)
set_target_properties(fiberio_debug PROPERTIES UNITY_BUILD ON)  # Every example server waits for it.
target_link_libraries(fiberio_debug PUBLIC fiberio::fiberio
  PRIVATE fiberio::timers Boost::context absl::cleanup absl::strings absl::symbolize)
install(TARGETS fiberio_debug EXPORT fiberio)
install(FILES src/debug/fiberio-gdb.py DESTINATION ${CMAKE_INSTALL_DATADIR}/fiberio)

if(FIBERIO_WITH_TLS)
  fiberio_add_library(fiberio_tls tls
    src/tls/ciphertext_buffers.cc
    src/tls/client.cc
    src/tls/config.cc
    src/tls/credential_file.cc
    src/tls/host_names.cc
    src/tls/resumption.cc
    src/tls/server.cc
    src/tls/session.cc
    src/tls/session_cache.cc
    src/tls/ticket_issuer.cc
    src/tls/tls_stream.cc)
  set_target_properties(fiberio_tls PROPERTIES UNITY_BUILD ON)
  target_link_libraries(fiberio_tls PUBLIC fiberio::fiberio
    PRIVATE fiberio::timers Boost::context absl::cleanup absl::strings OpenSSL::SSL)
  # In a file of its own, so that only its users need OpenSSL.
  install(TARGETS fiberio_tls EXPORT fiberio-tls)
  install(EXPORT fiberio-tls NAMESPACE fiberio:: DESTINATION ${package_dir})
endif()

if(FIBERIO_WITH_ASIO)
  fiberio_add_library(fiberio_asio asio
    src/asio/asio_stream.cc
    src/asio/errors.cc
    src/asio/gather.cc
    src/asio/operation.cc)
  set_target_properties(fiberio_asio PROPERTIES UNITY_BUILD ON)  # Asio is slow to parse.
  target_link_libraries(fiberio_asio PUBLIC fiberio::fiberio Boost::headers
    PRIVATE fiberio::timers Boost::context absl::cord absl::strings)
  install(TARGETS fiberio_asio EXPORT fiberio)
endif()

# A linker drops hooks that only other libraries call. So in every kind of build they are an archive
# of one object, which -u brings into the program. initialisers.cc and loader.cc explain --wrap.
block()
  set(BUILD_SHARED_LIBS OFF)
  fiberio_add_library(fiberio_hooks hooks
    src/hooks/call.cc
    src/hooks/caller.cc
    src/hooks/fd/accept.cc
    src/hooks/fd/batches.cc
    src/hooks/fd/connect.cc
    src/hooks/fd/fd_call.cc
    src/hooks/fd/file_kind.cc
    src/hooks/fd/files.cc
    src/hooks/fd/lifetime.cc
    src/hooks/fd/pipe_sender.cc
    src/hooks/fd/read_write.cc
    src/hooks/fd/receive.cc
    src/hooks/fd/send.cc
    src/hooks/fd/sendfile.cc
    src/hooks/fd/settings.cc
    src/hooks/fd/splice.cc
    src/hooks/fd/wait.cc
    src/hooks/held_locks.cc
    src/hooks/hostent.cc
    src/hooks/install.cc
    src/hooks/names.cc
    src/hooks/poll/epoll.cc
    src/hooks/poll/multiplex.cc
    src/hooks/poll/poll.cc
    src/hooks/poll/select.cc
    src/hooks/poll/signal_watch.cc
    src/hooks/poll/sleep.cc
    src/hooks/poll/watchable.cc
    src/hooks/process/children.cc
    src/hooks/process/fcntl.cc
    src/hooks/process/file_locks.cc
    src/hooks/process/fork.cc
    src/hooks/process/handlers.cc
    src/hooks/process/lock_wait.cc
    src/hooks/process/waitpid.cc
    src/hooks/state/file_streams.cc
    src/hooks/state/libc_state.cc
    src/hooks/state/openssl_errors.cc
    src/hooks/threads/cancellation.cc
    src/hooks/threads/cleanups.cc
    src/hooks/threads/conditions.cc
    src/hooks/threads/futures.cc
    src/hooks/threads/initialisers.cc
    src/hooks/threads/joins.cc
    src/hooks/threads/loader.cc
    src/hooks/threads/locks.cc
    src/hooks/threads/on_thread.cc
    src/hooks/threads/once.cc
    src/hooks/threads/parking_lot.cc
    src/hooks/threads/post_relay.cc
    src/hooks/threads/semaphores.cc
    src/hooks/tie.cc
    src/hooks/waiting_thread.cc)
endblock()
set_target_properties(fiberio_hooks PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_MODE BATCH UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(fiberio_hooks PRIVATE -fno-lto)
target_link_libraries(fiberio_hooks PUBLIC fiberio::fiberio
  PRIVATE fiberio::timers Boost::context absl::base absl::cleanup absl::strings ${CMAKE_DL_LIBS})
target_link_options(fiberio_hooks INTERFACE LINKER:-u,fiberio_hooks_anchor
  LINKER:--wrap=dlopen,--wrap=dlclose
  LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort
  LINKER:--wrap=_ZNSt12__basic_fileIcE6xsputnEPKcl,--wrap=_ZNSt12__basic_fileIcE6xsgetnEPcl
  LINKER:--wrap=_ZNSt12__basic_fileIcE8xsputn_2EPKclS2_l)
install(TARGETS fiberio_hooks EXPORT fiberio)
