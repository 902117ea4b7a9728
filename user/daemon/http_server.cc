#include "daemon/http_server.h"

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/time.h"

namespace torchbpf {
namespace {

constexpr int kRequestSeconds = 3;
constexpr int kMaxHttpRequestSize = 16384;
constexpr int kBacklog = 64;
constexpr size_t kMaxConnections = 16;

union SocketAddress {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

std::optional<SocketAddress> ParseAddress(const std::string& text) {
  const size_t colon = text.rfind(':');
  uint32_t port = 0;
  if (!absl::SimpleAtoi(text.substr(colon + 1), &port) || port > UINT16_MAX) return std::nullopt;
  std::string host = colon == std::string::npos ? "" : text.substr(0, colon);
  if (host.empty() || host == "localhost") host = "127.0.0.1";
  const bool bracketed = host.size() > 2 && host.front() == '[' && host.back() == ']';
  SocketAddress address{.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
  if (!bracketed) address.v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
  const int parsed = bracketed ? inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &address.v6.sin6_addr)
                               : inet_pton(AF_INET, host.c_str(), &address.v4.sin_addr);
  return parsed == 1 ? std::optional(address) : std::nullopt;
}

void Answer(evhttp_request* request, void* page) {
  const HttpServer::Reply reply = (*static_cast<HttpServer::Pages::mapped_type*>(page))();
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", reply.type);
  evbuffer_add(evhttp_request_get_output_buffer(request), reply.text.data(), reply.text.size());
  evhttp_send_reply(request, reply.ok ? HTTP_OK : HTTP_SERVUNAVAIL, nullptr, nullptr);
}

}  // namespace

HttpServer::~HttpServer() {
  eventfd_write(stop_.get(), 1);
  if (thread_.joinable()) thread_.join();
}

// libevent 2.1 has no limit of its own, and its timeout starts again with each byte. So a new connection ends the
// oldest. We hold a reference to each, which keeps its descriptor from being reused.
bufferevent* HttpServer::NewConnection() {
  if (connections_.size() == kMaxConnections) connections_.pop_front();
  bufferevent* connection = bufferevent_socket_new(events_.get(), -1, BEV_OPT_CLOSE_ON_FREE);
  if (connection == nullptr) return nullptr;
  bufferevent_setwatermark(connection, EV_READ, 0, 2 * size_t{kMaxHttpRequestSize});
  bufferevent_incref(connection);
  connections_.emplace_back(connection, [](bufferevent* old) {
    shutdown(bufferevent_getfd(old), SHUT_RDWR);
    bufferevent_decref(old);
  });
  return connection;
}

absl::StatusOr<UniqueFd> HttpServer::Listen(const std::string& address) {
  const std::optional<SocketAddress> bound = ParseAddress(address);
  if (!bound) {
    return absl::InvalidArgumentError(
        absl::StrCat("--listen: '", address,
                     "' is not PORT or ADDRESS:PORT. Write it like 9877, or 0.0.0.0:9877 for every interface."));
  }
  UniqueFd listener(socket(bound->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (evutil_make_listen_socket_reuseable(listener.get()) != 0 ||
      bind(listener.get(), &bound->any, sizeof *bound) != 0 || listen(listener.get(), kBacklog) != 0) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address, ": ", ErrnoStatus(errno).message(),
                     ". Check that the address is this host's and the port is free, or give another --listen."));
  }
  return listener;
}

std::string HttpServer::address() const {
  SocketAddress bound{};
  socklen_t size = sizeof bound;
  getsockname(listener_.get(), &bound.any, &size);
  std::array<char, INET6_ADDRSTRLEN> host{};
  if (bound.any.sa_family == AF_INET) {
    return absl::StrCat(inet_ntop(AF_INET, &bound.v4.sin_addr, host.data(), host.size()), ":",
                        ntohs(bound.v4.sin_port));
  }
  return absl::StrCat("[", inet_ntop(AF_INET6, &bound.v6.sin6_addr, host.data(), host.size()),
                      "]:", ntohs(bound.v6.sin6_port));
}

HttpServer::HttpServer(UniqueFd socket, Pages pages)
    : listener_(std::move(socket)),
      pages_(std::move(pages)),
      stop_(eventfd(0, EFD_CLOEXEC)),
      events_(event_base_new(), event_base_free),
      http_(evhttp_new(events_.get()), evhttp_free) {
  evconnlistener* listener =
      evconnlistener_new(events_.get(), nullptr, nullptr, LEV_OPT_CLOSE_ON_EXEC, 0, listener_.get());
  evhttp* http = http_.get();
  evhttp_bind_listener(http, listener);
  // Out of descriptors, accept would be tried again without a pause.
  evconnlistener_set_error_cb(listener,
                              [](evconnlistener* /*listener*/, void* /*http*/) { SleepFor(100 * kMillisecond); });
  evhttp_set_bevcb(
      http, [](event_base* /*events*/, void* self) { return static_cast<HttpServer*>(self)->NewConnection(); }, this);
  evhttp_set_timeout(http, kRequestSeconds);
  evhttp_set_max_headers_size(http, kMaxHttpRequestSize);
  evhttp_set_max_body_size(http, kMaxHttpRequestSize);
  evhttp_set_allowed_methods(http, EVHTTP_REQ_GET);
  for (auto& [path, page] : pages_) evhttp_set_cb(http, path.c_str(), Answer, &page);
  event_base* events = events_.get();
  const auto stop = [](int /*fd*/, int16_t /*what*/, void* base) {
    event_base_loopbreak(static_cast<event_base*>(base));
  };
  event_base_once(events, stop_.get(), EV_READ, stop, events, nullptr);
  thread_ = std::thread(event_base_dispatch, events);
}

}  // namespace torchbpf
