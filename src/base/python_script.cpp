#include "base/python_script.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "base/strings.h"

namespace depthroute {
namespace {

// launcher.py has the other half of this protocol.
constexpr const char* kBootstrap =
    "import json, sys; sources = json.loads(sys.stdin.buffer.readline()); exec(sources['launcher']); "
    "serve(sources, *sys.argv[1:])";
constexpr int kLifeline = 3;
constexpr char kMessage = 'M';
constexpr char kDone = 'D';
constexpr char kError = 'E';

std::string system_reason(int code) { return std::generic_category().message(code); }

// Owns a descriptor under a number above those that the child is given, so that handing them over overwrites none.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  void adopt(int number) {
    if (number >= 0) number_ = fcntl(number, F_DUPFD_CLOEXEC, kLifeline + 1);
    const int reason = errno;
    if (number >= 0) close(number);
    if (number_ < 0) fail("cannot start Python: ", system_reason(reason));
  }
  int get() const { return number_; }

 private:
  int number_ = -1;
};

void connect_pair(Descriptor& ours, Descriptor& theirs) {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  ours.adopt(ends[0]);
  theirs.adopt(ends[1]);
}

}  // namespace

std::string python_interpreter() {
  const char* chosen = std::getenv("DEPTHROUTE_PYTHON");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return access(configured_python(), X_OK) == 0 ? configured_python() : "python3";
}

class PythonScript::Child {
 public:
  Child(const std::string& script, std::string purpose) : purpose_(std::move(purpose)) {
    Descriptor their_socket;
    Descriptor their_lifeline;
    connect_pair(socket_, their_socket);
    connect_pair(lifeline_, their_lifeline);
    printed_.adopt(memfd_create("python-output", MFD_CLOEXEC));

    std::vector<std::string> words{interpreter_, "-I", "-X", "utf8", "-c", kBootstrap, script, purpose_};
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, their_socket.get(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, printed_.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, printed_.get(), STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&actions, their_lifeline.get(), kLifeline);
    const int reason = posix_spawnp(&id_, interpreter_.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    require(reason == 0, purpose_, " needs Python, but ", interpreter_, " cannot be run: ", system_reason(reason),
            "; name an interpreter in DEPTHROUTE_PYTHON");
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { end(); }

  void write(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_as_ended();
      bytes.remove_prefix(static_cast<size_t>(count));
    }
  }

  void read(std::span<char> buffer) {
    while (!buffer.empty()) {
      const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), MSG_WAITALL);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) fail_as_ended();
      buffer = buffer.subspan(static_cast<size_t>(count));
    }
  }

  void hang_up() const { shutdown(socket_.get(), SHUT_RDWR); }

 private:
  // Returns the wait status.
  int end() {
    int status = 0;
    if (id_ == 0) return status;
    kill(id_, SIGKILL);
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return status;
  }

  std::string last_printed_line() const {
    std::array<char, 400> tail{};
    const off_t start = std::max<off_t>(lseek(printed_.get(), 0, SEEK_END) - std::ssize(tail), 0);
    const ssize_t count = pread(printed_.get(), tail.data(), tail.size(), start);
    return split(trim({tail.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))}), '\n').back();
  }

  [[noreturn]] void fail_as_ended() {
    const int status = end();
    // Ctrl-C reaches both processes, and the child may be the quicker to die of it.
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT) static_cast<void>(std::raise(SIGINT));
    const std::string cause = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : last_printed_line();
    fail(purpose_, " failed: ", interpreter_, " ended without an answer", cause.empty() ? "" : ": ", cause);
  }

  std::string purpose_;
  std::string interpreter_ = python_interpreter();
  Descriptor socket_;
  Descriptor lifeline_;
  Descriptor printed_;
  pid_t id_ = 0;
};

PythonScript::PythonScript(const std::string& name, std::string purpose,
                           const std::map<std::string, std::string>& sources)
    : purpose_(std::move(purpose)), child_(std::make_unique<Child>(name, purpose_)) {
  send(sources);
}

PythonScript::~PythonScript() = default;

void PythonScript::send(const Json& request) { child_->write(to_json_line(request) + "\n"); }

void PythonScript::feed(std::string_view bytes) {
  child_->write(std::to_string(bytes.size()) + "\n");
  child_->write(bytes);
}

bool PythonScript::receive(std::string& message) {
  uint64_t size = 0;
  std::array<char, 1 + sizeof size> header{};
  child_->read(header);
  const char kind = header[0];
  require(kind == kMessage || kind == kDone || kind == kError, purpose_, " failed: Python's answer makes no sense");
  std::memcpy(&size, &header[1], sizeof size);
  message.resize(size);
  child_->read(message);
  if (kind == kError) fail(message);
  return kind == kMessage;
}

void PythonScript::hang_up() { child_->hang_up(); }

Json PythonScript::call(const Json& request) {
  send(request);
  Json reply;
  for (std::string message; receive(message);) reply = parse_json(message, purpose_);
  return reply;
}

}  // namespace depthroute
