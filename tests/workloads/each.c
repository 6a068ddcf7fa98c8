// A C library that knows nothing of exceptions, though its callback may throw.
int each(int count, void (*visit)(int)) {
    for (int index = 0; index < count; index++) visit(index);
    return count;
}
