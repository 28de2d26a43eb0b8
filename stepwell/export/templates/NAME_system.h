/* What @name@_api.c has to ask of the CPU and the operating system. */

#if !defined(__@architecture@__)
#error "this model was compiled for @target@: set CC to a compiler for that CPU"
#endif

#if defined(__x86_64__)
#include <cpuid.h>

static int cpu_has(const char *feature) {
    enum { EBX = 1, ECX = 2, YMM = 0x06, ZMM = 0xe6 };
    /* Where cpuid reports each, and the registers that the operating system must save for it. */
    static const struct {
        const char *name;
        unsigned leaf, subleaf, word, bit, saved;
    } known[] = {
        {"sse3", 1, 0, ECX, 0, 0},        {"ssse3", 1, 0, ECX, 9, 0},
        {"cx16", 1, 0, ECX, 13, 0},       {"sse4.1", 1, 0, ECX, 19, 0},
        {"sse4.2", 1, 0, ECX, 20, 0},     {"movbe", 1, 0, ECX, 22, 0},
        {"popcnt", 1, 0, ECX, 23, 0},     {"fma", 1, 0, ECX, 12, YMM},
        {"avx", 1, 0, ECX, 28, YMM},      {"f16c", 1, 0, ECX, 29, YMM},
        {"bmi", 7, 0, EBX, 3, 0},         {"bmi2", 7, 0, EBX, 8, 0},
        {"avx2", 7, 0, EBX, 5, YMM},      {"avxvnni", 7, 1, 0, 4, YMM},
        {"avx512f", 7, 0, EBX, 16, ZMM},  {"avx512dq", 7, 0, EBX, 17, ZMM},
        {"avx512cd", 7, 0, EBX, 28, ZMM}, {"avx512bw", 7, 0, EBX, 30, ZMM},
        {"avx512vl", 7, 0, EBX, 31, ZMM}, {"avx512vnni", 7, 0, ECX, 11, ZMM},
        {"lzcnt", 0x80000001, 0, ECX, 5, 0},
    };
    unsigned words[4], saved = 0;
    if (__get_cpuid(1, words, words + 1, words + 2, words + 3) && (words[ECX] & bit_OSXSAVE))
        __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    for (size_t k = 0; k < sizeof known / sizeof *known; k++)
        if (!strcmp(known[k].name, feature))
            return __get_cpuid_count(known[k].leaf, known[k].subleaf, words, words + 1, words + 2, words + 3) &&
                   (words[known[k].word] >> known[k].bit & 1) && (saved & known[k].saved) == known[k].saved;
    return 0;
}

#elif defined(__APPLE__)
#include <sys/sysctl.h>

static int cpu_has(const char *feature) {
    int present = 0;
    size_t size = sizeof present;
    sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, NULL, 0);
    return !strcmp(feature, "dotprod") && present;
}

#else
#include <sys/auxv.h>

static int cpu_has(const char *feature) {
    return !strcmp(feature, "dotprod") && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP);
}
#endif

#if defined(__linux__)
#include <sched.h>

/* Reads up to two numbers from a file of a cgroup, leaving in place those that it lacks. */
static void read_numbers(const char *mount, const char *group, const char *name, long *first, long *second) {
    char path[4352];
    snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
    FILE *file = fopen(path, "re");
    if (!file) return;
    if (fscanf(file, "%ld %ld", first, second) < 1) *first = 0;
    fclose(file);
}

/* At most `cpus`, within the quota of a cgroup and of each above it. A container may see only the topmost. */
static long within_quota(char *group, int version, long cpus) {
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        long quota = 0, period = 0, unused;
        *end = 0;
        if (version == 2) {
            read_numbers("/sys/fs/cgroup", group, "cpu.max", &quota, &period);
        } else {
            read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", &quota, &unused);
            read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us", &period, &unused);
        }
        if (quota > 0 && period > 0 && (quota + period - 1) / period < cpus) cpus = (quota + period - 1) / period;
    }
    return cpus;
}

/* The CPUs that this process may use, within the quota of its container or service. */
static long usable_cpus(void) {
    cpu_set_t allowed;
    long cpus = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
    FILE *memberships = fopen("/proc/self/cgroup", "re");
    if (!memberships) return cpus;
    for (char line[4352], controllers[256], group[4096]; fgets(line, sizeof line, memberships);) {
        if (sscanf(line, "%*d::%4095[^\n]", group) == 1) {
            cpus = within_quota(group, 2, cpus);
        } else if (sscanf(line, "%*d:%255[^:]:%4095[^\n]", controllers, group) == 2) {
            snprintf(line, sizeof line, ",%s,", controllers);
            if (strstr(line, ",cpu,")) cpus = within_quota(group, 1, cpus);
        }
    }
    fclose(memberships);
    return cpus;
}

#else
static long usable_cpus(void) { return sysconf(_SC_NPROCESSORS_ONLN); }
#endif
