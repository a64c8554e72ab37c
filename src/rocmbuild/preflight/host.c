/* Shows that the host compiler has its C library. */
#include <stdlib.h>

int rocmbuild_trial_c(int x) { return abs(x); }
