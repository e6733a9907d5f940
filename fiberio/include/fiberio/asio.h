#pragma once

// Everything in the target fiberio::asio, which joins fibers to Boost.Asio and Boost.Beast.

// IWYU pragma: begin_exports
#include <fiberio/asio/asio_stream.h>
#include <fiberio/asio/errors.h>
#include <fiberio/asio/use_fiber.h>
// IWYU pragma: end_exports
