// Spends 300 ms in each way of leaving a goroutine's stack.
package main

/*
extern void calledBack(void);
static volatile long sink;
static __attribute__((noipa)) void c_inner(void) { for (int turn = 0; turn < 100000; turn++) sink++; }
static __attribute__((noipa)) void c_outer(void) { c_inner(), sink++; }
static __attribute__((noipa)) void c_calling_back(void) { calledBack(), sink++; }
*/
import "C"

import "time"

var kept []byte
var sink int

//go:noinline
func allocate() { kept = make([]byte, 40000) }

//go:noinline
func callC() { C.c_outer() }

//go:noinline
func callBack() { C.c_calling_back() }

//export calledBack
func calledBack() {
	for turn := 0; turn < 100000; turn++ {
		sink += turn
	}
}

func main() {
	for _, work := range []func(){allocate, callC, callBack} {
		for start := time.Now(); time.Since(start) < 300*time.Millisecond; {
			work()
		}
	}
}
