#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/embedded_python.h"
#include "base/json.h"

namespace depthroute {

// $DEPTHROUTE_PYTHON, or else the one that the program was built with, or else python3.
std::string python_interpreter();

// python/depthroute/_bridge/NAME.py in a child process, which ends with this object or with this process. It sees
// neither the current folder's modules nor PYTHONPATH, and what it prints is not shown. A failure in the script is
// thrown as an Error.
class PythonScript {
 public:
  // `purpose` ("reading Parquet") is the subject of messages such as "... needs the Python package pyarrow".
  PythonScript(const std::string& name, std::string purpose,
               const std::map<std::string, std::string>& sources = embedded_scripts());
  PythonScript(const PythonScript&) = delete;
  PythonScript& operator=(const PythonScript&) = delete;
  ~PythonScript();

  // Starts the script's `run`. Its reply must be read to the end, or to an error, before the next request.
  void send(const Json& request);
  // Bytes for a script that has asked for them in a message, and reads them from its standard input.
  void feed(std::string_view bytes);
  // The next message of the reply, or false at its end.
  bool receive(std::string& message);
  // For a reply of one JSON message.
  Json call(const Json& request);
  // Makes the call that is under way, and any later one, fail. Another thread may do this.
  void hang_up();

 private:
  class Child;
  std::string purpose_;
  std::unique_ptr<Child> child_;
};

}  // namespace depthroute
