// No Python code runs here: torch.compile would trace it, and it would swallow a Ctrl-C.
#include "report/observer/python_lines.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <set>
#include <sstream>
#include <unordered_map>
#include <vector>

// From Python's stable ABI, whose headers may not be installed. The interpreter defines them.
extern "C" {
using PyObject = struct _object;  // as torch declares it
int Py_IsInitialized();
void* PyGILState_GetThisThreadState();
int PyGILState_Ensure();
void PyGILState_Release(int);
PyObject* PyThreadState_GetFrame(void*);
PyObject* PyFrame_GetBack(PyObject*);
PyObject* PyFrame_GetCode(PyObject*);
int PyFrame_GetLineNumber(PyObject*);
PyObject* PyObject_GetAttrString(PyObject*, const char*);
PyObject* PyUnicode_EncodeFSDefault(PyObject*);
char* PyBytes_AsString(PyObject*);
void PyErr_Clear();
void Py_IncRef(PyObject*);
void Py_DecRef(PyObject*);
}

namespace emulator {
namespace {

enum class Owner { kTorch, kLibrary, kUser };

struct File {
  std::string path;
  Owner owner;
};

// `variable` lists folders, one on each line.
bool IsInOneOf(const char* variable, const std::string& path) {
  const char* value = std::getenv(variable);
  std::istringstream folders(value ? value : "");
  for (std::string folder; std::getline(folders, folder);) {
    if (path.starts_with(folder + '/')) return true;
  }
  return false;
}

File Classify(const std::string& name) {
  // Such code has no file. Most of it is generated, for example by torch.fx.
  if (name.empty() || name.starts_with('<')) {
    const bool typed =
        name == "<string>" || name.starts_with("<stdin") || name.find("input-") != name.npos;
    return {name, typed ? Owner::kUser : Owner::kTorch};
  }
  std::error_code ignored;
  const std::string path =
      std::filesystem::weakly_canonical(std::filesystem::absolute(name, ignored), ignored);
  if (IsInOneOf("ASCEND_EMULATOR_TORCH_FOLDERS", path)) return {path, Owner::kTorch};
  const bool is_installed =
      path.find("/site-packages/") != path.npos || path.find("/dist-packages/") != path.npos;
  return {path, is_installed || IsInOneOf("ASCEND_EMULATOR_LIBRARY_FOLDERS", path) ? Owner::kLibrary
                                                                                   : Owner::kUser};
}

// The GIL guards the cache. The cache keeps each code object alive, so its address is never reused.
const File& FileOf(PyObject* code) {
  static auto& files = *new std::unordered_map<PyObject*, File>;
  if (const auto found = files.find(code); found != files.end()) return found->second;
  PyObject* name = PyObject_GetAttrString(code, "co_filename");
  PyObject* bytes = name ? PyUnicode_EncodeFSDefault(name) : nullptr;
  if (!bytes) PyErr_Clear();
  File file = Classify(bytes ? PyBytes_AsString(bytes) : "");
  Py_DecRef(bytes);
  Py_DecRef(name);
  Py_IncRef(code);
  return files.emplace(code, std::move(file)).first->second;
}

const Origin* Intern(const Origin& origin) {
  static auto& mutex = *new std::mutex;
  static auto& origins = *new std::set<Origin>;
  std::lock_guard lock(mutex);
  return &*origins.insert(origin).first;
}

}  // namespace

const Origin* AskPython() {
  if (!Py_IsInitialized()) return nullptr;
  void* thread = PyGILState_GetThisThreadState();
  if (!thread) return nullptr;
  Origin origin;
  const int lock = PyGILState_Ensure();
  for (PyObject* frame = PyThreadState_GetFrame(thread); frame;) {
    PyObject* code = PyFrame_GetCode(frame);
    const File& file = FileOf(code);
    if (file.owner == Owner::kUser || (file.owner == Owner::kLibrary && origin.line.file.empty())) {
      SourceLine& line = origin.line.file.empty() ? origin.line : origin.caller;
      line.file = file.path;
      line.number = std::max(PyFrame_GetLineNumber(frame), 1);
    }
    PyObject* outer = file.owner == Owner::kUser ? nullptr : PyFrame_GetBack(frame);
    Py_DecRef(code);
    Py_DecRef(frame);
    frame = outer;
  }
  PyGILState_Release(lock);
  return origin.line.number ? Intern(origin) : nullptr;
}

const Origin* BackwardOf(const Origin* forward) {
  return forward ? Intern({forward->line, forward->caller, true}) : nullptr;
}

}  // namespace emulator
