"""A stand-in for the library of NVIDIA's driver, which the real `pynvml` can load."""

import os
import shutil
import subprocess

from tests.support import need

_SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, NOT_SUPPORTED = 3, NO_PERMISSION, NOT_FOUND = 6 };
enum { GPU_IS_LOST = 15, VERSION_MISMATCH = 18 };

/* A card's handle is 100 times its number from 1. An instance adds its own number from 1. */
static char kind(long card) { return getenv("CARDS")[card / 100 - 1]; }

int nvmlInitWithFlags(int flags) { return getenv("CARDS") ? OK : VERSION_MISMATCH; }
int nvmlShutdown(void) { return OK; }
int nvmlDeviceGetCount_v2(int *count) { *count = strlen(getenv("CARDS")); return OK; }
int nvmlDeviceGetHandleByIndex_v2(int index, long *card) {
    *card = 100 * (index + 1);
    return kind(*card) == 'x' ? NO_PERMISSION : OK;
}
int nvmlDeviceGetMigMode(long card, int *current, int *pending) {
    *current = kind(card) == 'm' || kind(card) == 'e';
    *pending = !*current;
    return kind(card) == 'g' ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetMaxMigDeviceCount(long card, int *count) { *count = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(long card, int index, long *instance) {
    *instance = card + index + 1;
    return kind(card) == 'm' && (index == 0 || index == 2) ? OK : NOT_FOUND;
}
int nvmlDeviceGetUUID(long gpu, char *uuid, int size) {
    snprintf(uuid, size, "%s-%ld", gpu % 100 ? "MIG" : "GPU", gpu);
    return OK;
}
int nvmlDeviceGetName(long gpu, char *name, int size) {
    snprintf(name, size, "<b>Card %ld", gpu);
    return OK;
}
/* The number in the file $LOAD, plus the card's own from 0. With no file, the GPU has failed. */
static int load(long gpu) {
    FILE *file = fopen(getenv("LOAD") ?: "", "r");
    int percent = -1;
    if (file && fscanf(file, "%d", &percent) == 1) percent += gpu / 100 - 1;
    if (file) fclose(file);
    return percent;
}
int nvmlDeviceGetUtilizationRates(long gpu, unsigned rates[2]) {
    while (load(gpu) >= 1000) usleep(10000);
    rates[0] = load(gpu), rates[1] = 0;
    return gpu % 100 ? NOT_SUPPORTED : load(gpu) < 0 ? GPU_IS_LOST : OK;
}
int nvmlDeviceGetMemoryInfo(long gpu, long sizes[3]) {
    sizes[0] = 80L << 30, sizes[2] = (long)load(gpu) << 29, sizes[1] = sizes[0] - sizes[2];
    return load(gpu) < 0 ? GPU_IS_LOST : OK;
}
"""


def build(folder):
    """Returns the variables that make a process load it.

    It has a card for each letter of $CARDS, and fails to start without that variable. "g" knows
    nothing of MIG, "o" has it off, "m" has two instances, "e" has none, and "x" is denied to us.
    The file $LOAD sets their use in percent, and their memory in half GBs. At 1000, it hangs.
    """
    need(shutil.which("cc"), "`cc` (apt-get install gcc)")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libnvidia-ml.so.1"]
    subprocess.run(command, input=_SOURCE, text=True, check=True)
    paths = filter(None, (str(folder), os.environ.get("LD_LIBRARY_PATH")))
    return {"LD_LIBRARY_PATH": ":".join(paths)}
