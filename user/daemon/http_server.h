// Serves one page, on a thread of its own.
#pragma once

#include <deque>
#include <functional>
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
  using Page = std::function<std::string()>;

  // `address` is such as 127.0.0.1:9877 or [::]:9877.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& address, const char* path, Page page);
  ~HttpServer();

  int port() const { return port_; }

 private:
  HttpServer();
  bufferevent* NewConnection();

  Page page_;
  int port_ = 0;
  UniqueFd stop_;
  std::unique_ptr<event_base, void (*)(event_base*)> events_;
  std::unique_ptr<evhttp, void (*)(evhttp*)> http_;
  std::deque<std::unique_ptr<bufferevent, void (*)(bufferevent*)>> connections_;  // The latest, oldest first.
  std::thread thread_;
};

}  // namespace torchbpf
