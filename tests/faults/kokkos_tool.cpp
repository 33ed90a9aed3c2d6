// No fault, but the smallest Kokkos tool: it prints the name of each region that begins.
#include <cstdio>

extern "C" void kokkosp_push_profile_region(const char* name) { std::fprintf(stderr, "region %s\n", name); }
