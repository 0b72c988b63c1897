#include "socket.h"

#include <chrono>
#include <thread>

#ifdef _WIN32
#ifdef _MSC_VER
#pragma warning(disable : 4668)  // Windows' headers test undefined macros, an error to the engine
#endif
#include <winsock2.h>
#include <ws2tcpip.h>
#else
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#endif

namespace holeshot {
namespace {

#ifdef _WIN32
using NativeSocket = SOCKET;
bool would_block() {
  const int error = WSAGetLastError();
  return error == WSAEWOULDBLOCK || error == WSAENOTCONN;
}
#else
using NativeSocket = int;
bool would_block() {
  return errno == EAGAIN || errno == EINPROGRESS || errno == EINTR || errno == ENOTCONN;
}
#endif

// Winsock keeps reporting WSAENOTCONN after a refused connect; only SO_ERROR has the failure.
bool has_failed(NativeSocket native) {
  if (!would_block()) return true;
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(native, SOL_SOCKET, SO_ERROR, reinterpret_cast<char*>(&error), &size);
  return error != 0;
}

void enable_option(NativeSocket native, int level, int option) {
  const int on = 1;
  setsockopt(native, level, option, reinterpret_cast<const char*>(&on), sizeof on);
}

}  // namespace

bool Socket::open(int port) {
  close();
#ifdef _WIN32
  static WSADATA winsock;
  static const int failure = WSAStartup(MAKEWORD(2, 2), &winsock);
  if (failure) return false;
#endif
  const NativeSocket native = ::socket(AF_INET, SOCK_STREAM, IPPROTO_TCP);
  handle_ = static_cast<std::intptr_t>(native);
  if (handle_ == -1) return false;
#ifdef _WIN32
  u_long on = 1;
  ioctlsocket(native, FIONBIO, &on);
#else
  fcntl(native, F_SETFL, O_NONBLOCK);
  fcntl(native, F_SETFD, FD_CLOEXEC);
#endif
#ifdef SO_NOSIGPIPE
  enable_option(native, SOL_SOCKET, SO_NOSIGPIPE);
#endif
  enable_option(native, IPPROTO_TCP, TCP_NODELAY);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(static_cast<std::uint16_t>(port));
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return ::connect(native, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 ||
         would_block();
}

void Socket::close() {
  if (handle_ == -1) return;
#ifdef _WIN32
  closesocket(static_cast<NativeSocket>(handle_));
#else
  ::close(static_cast<NativeSocket>(handle_));
#endif
  handle_ = -1;
}

std::ptrdiff_t Socket::write(const void* first, std::size_t first_size, const void* second,
                             std::size_t second_size) {
  char* const starts[] = {static_cast<char*>(const_cast<void*>(first)),
                          static_cast<char*>(const_cast<void*>(second))};
#ifdef _WIN32
  WSABUF parts[] = {{static_cast<ULONG>(first_size), starts[0]},
                    {static_cast<ULONG>(second_size), starts[1]}};
  DWORD sent = 0;
  if (WSASend(static_cast<NativeSocket>(handle_), parts, second_size ? 2 : 1, &sent, 0, nullptr,
              nullptr) == 0)
    return static_cast<std::ptrdiff_t>(sent);
#else
  iovec parts[] = {{starts[0], first_size}, {starts[1], second_size}};
  msghdr message{};
  message.msg_iov = parts;
  message.msg_iovlen = 2;
  int flags = 0;
#ifdef MSG_NOSIGNAL
  flags = MSG_NOSIGNAL;
#endif
  const std::ptrdiff_t sent = sendmsg(static_cast<NativeSocket>(handle_), &message, flags);
  if (sent >= 0) return sent;
#endif
  return has_failed(static_cast<NativeSocket>(handle_)) ? -1 : 0;
}

std::ptrdiff_t Socket::read(char* data, std::size_t size) {
  const std::ptrdiff_t count = recv(static_cast<NativeSocket>(handle_), data, static_cast<int>(size), 0);
  return count > 0 ? count : count < 0 && !has_failed(static_cast<NativeSocket>(handle_)) ? 0 : -1;
}

void Socket::wait(std::intptr_t handle, bool writing, double timeout_s) {
  // poll() has millisecond resolution, so shorter timeouts sleep instead.
  if (handle == -1 || timeout_s < 0.001) {
    const double sleep_s = handle == -1 || timeout_s < 1e-4 ? timeout_s : 1e-4;
    std::this_thread::sleep_for(std::chrono::duration<double>(sleep_s));
    return;
  }
  pollfd entry{};
  entry.fd = static_cast<NativeSocket>(handle);
  entry.events = static_cast<short>(writing ? POLLIN | POLLOUT : POLLIN);
#ifdef _WIN32
  WSAPoll(&entry, 1, static_cast<int>(timeout_s * 1000));
#else
  ::poll(&entry, 1, static_cast<int>(timeout_s * 1000));
#endif
}

}  // namespace holeshot
