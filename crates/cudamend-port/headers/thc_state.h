// torch has kept no THCState since 1.11. Code may still pass a pointer to one around.
struct THCState;
