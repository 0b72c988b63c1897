// A non-blocking TCP connection to 127.0.0.1.
#pragma once

#include <cstddef>
#include <cstdint>

namespace holeshot {

class Socket {
 public:
  Socket() = default;
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() { close(); }

  // Begins to connect. A failure shows in a later `write` or `read`.
  bool open(int port);
  void close();
  std::intptr_t handle() const { return handle_; }

  // Each returns the bytes transferred, which may be 0, or -1 once the connection is lost.
  std::ptrdiff_t write(const void* first, std::size_t first_size, const void* second = nullptr,
                       std::size_t second_size = 0);
  std::ptrdiff_t read(char* data, std::size_t size);

  static void wait(std::intptr_t handle, bool writing, double timeout_s);

 private:
  std::intptr_t handle_ = -1;
};

}  // namespace holeshot
