// The program loads its library itself, because OpenMP reads its settings when it is loaded.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread
int main(int argc, char** argv) {
  // By default an idle thread spins for milliseconds, on a core that the thread it waits for may need. This is tens of
  // microseconds, which still bridges the gaps between kernels. python/depthroute/__main__.py does the same for ranks.
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) setenv("GOMP_SPINCOUNT", "1000", /*replace=*/0);

  void* library = dlopen("libdepthroute.so", RTLD_LAZY | RTLD_GLOBAL);
  void* entry = library != nullptr ? dlsym(library, "depthroute_run_program") : nullptr;
  if (entry != nullptr) return reinterpret_cast<int (*)(int, const char* const*)>(entry)(argc - 1, argv + 1);
  static_cast<void>(std::fprintf(stderr, "depthroute: error: %s\n", dlerror()));
  return 1;
}
// NOLINTEND(concurrency-mt-unsafe)
