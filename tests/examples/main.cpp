// The program, for a build that links the example pathway in.

#include "cli/program.h"

int main(int argc, char** argv) { return depthroute::cli::run_program({argv + 1, argv + argc}); }
