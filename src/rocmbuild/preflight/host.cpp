// Shows that the host compiler has its C++ library.
#include <cstdlib>

int rocmbuild_trial_cxx(int x) { return std::abs(x); }
