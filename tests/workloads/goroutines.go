// An HTTP server whose handlers each wait or work in one way, on one thread at a time. It listens on the loopback, and writes
// its port to the file `port`. Before it ends a wait, it writes runtime.Stack's account of all goroutines to a file that is
// named after the wait.
package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"sync"
	"time"
)

const span = 200 * time.Millisecond

var (
	cache     sync.Mutex
	lookingUp = make(chan bool, 1)
	address   string
	turns     int
)

func writeFile(name string, contents []byte) {
	os.WriteFile(name+".new", contents, 0o644)
	os.Rename(name+".new", name)
}

func hold(name string) {
	time.Sleep(span)
	stacks := make([]byte, 1<<20)
	writeFile(name, stacks[:runtime.Stack(stacks, true)])
}

// Holds the mutex until another request has waited for it.
func refresh(http.ResponseWriter, *http.Request) {
	cache.Lock()
	defer cache.Unlock()
	writeFile("locked", nil)
	<-lookingUp
	hold("mutex")
}

func lookUp(http.ResponseWriter, *http.Request) {
	lookingUp <- true
	cache.Lock()
	cache.Unlock()
}

func receive(http.ResponseWriter, *http.Request) {
	results := make(chan bool)
	go func() { hold("channel"); close(results) }()
	<-results
}

func gather(http.ResponseWriter, *http.Request) {
	var group sync.WaitGroup
	group.Add(1)
	go func() { hold("group"); group.Done() }()
	group.Wait()
}

func call(http.ResponseWriter, *http.Request) {
	http.Get(address + "/origin")
}

func origin(http.ResponseWriter, *http.Request) {
	time.Sleep(span)
}

//go:noinline
func count() {
	for turn := 0; turn < 1<<20; turn++ {
		turns++
	}
}

func compute(http.ResponseWriter, *http.Request) {
	for start := time.Now(); time.Since(start) < span; {
		count()
	}
}

type link struct{ next *link }

func collect(http.ResponseWriter, *http.Request) {
	var list *link
	for length := 0; length < 1<<19; length++ {
		list = &link{list}
	}
	for start := time.Now(); time.Since(start) < span; {
		runtime.GC()
	}
	runtime.KeepAlive(list)
}

func main() {
	runtime.GOMAXPROCS(1)
	for path, handler := range map[string]http.HandlerFunc{
		"/refresh": refresh, "/mutex": lookUp, "/channel": receive, "/group": gather,
		"/call": call, "/origin": origin, "/compute": compute, "/collect": collect,
	} {
		http.Handle(path, handler)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	address = "http://" + listener.Addr().String()
	writeFile("port", []byte(fmt.Sprintln(listener.Addr().(*net.TCPAddr).Port)))
	http.Serve(listener, nil)
}
