// Serves a few pages, on a thread of its own.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "base/files.h"

struct bufferevent;
struct event_base;
struct evhttp;

namespace torchbpf {

class HttpServer {
 public:
  struct Reply {
    std::string text;
    bool ok = true;  // If not, its status is 503.
    const char* type = "text/plain; charset=utf-8";
  };
  using Pages = std::map<std::string, std::function<Reply()>>;  // By path.

  // `address` is such as 127.0.0.1:9877 or [::]:9877. A port alone is on the loopback interface.
  static absl::StatusOr<UniqueFd> Listen(const std::string& address);

  HttpServer(UniqueFd socket, Pages pages);
  ~HttpServer();

  // With the port that the kernel has chosen, if it was asked to.
  std::string address() const;

 private:
  bufferevent* NewConnection();

  UniqueFd listener_;
  Pages pages_;
  UniqueFd stop_;
  std::unique_ptr<event_base, void (*)(event_base*)> events_;
  std::unique_ptr<evhttp, void (*)(evhttp*)> http_;
  std::deque<std::unique_ptr<bufferevent, void (*)(bufferevent*)>> connections_;  // The latest, oldest first.
  std::thread thread_;
};

}  // namespace torchbpf
