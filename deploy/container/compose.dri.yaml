# Gives the node the machine's AMD or Intel GPU.
services:
  node:
    devices: [/dev/dri]
    group_add: ["${RENDER_GID:?set it to what `stat -c %g /dev/dri/renderD128` prints}"]
