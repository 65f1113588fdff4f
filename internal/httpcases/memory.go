package httpcases

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
)

// StartInMemory starts server without a socket, for its own client and for [Dial]. In a synctest
// bubble, the clock then moves only when the server and its clients all wait.
func StartInMemory(server *httptest.Server) {
	_ = server.Listener.Close()
	server.Listener = &memoryListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	server.Start()
	server.Client().Transport.(*http.Transport).DialContext = func(context.Context, string, string) (net.Conn, error) {
		return Dial(server)
	}
}

// Dial connects to server, whether it is in memory or on loopback.
func Dial(server *httptest.Server) (net.Conn, error) {
	if l, ok := server.Listener.(*memoryListener); ok {
		return l.dial()
	}
	return net.Dial("tcp", server.Listener.Addr().String())
}

type memoryListener struct {
	conns     chan net.Conn
	closed    chan struct{}
	closeOnce sync.Once
	dials     atomic.Int64
}

func (l *memoryListener) Addr() net.Addr { return memoryAddr(0) }

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *memoryListener) Close() error {
	l.closeOnce.Do(func() { close(l.closed) })
	return nil
}

// dial joins two pipes with relays. Like a socket's buffer, a relay holds a short answer until the
// client reads it. Like a reset, sending to an end that has closed destroys that answer.
func (l *memoryListener) dial() (net.Conn, error) {
	client, toClient := net.Pipe()
	server, toServer := net.Pipe()
	select {
	case l.conns <- acceptedConn{server, memoryAddr(l.dials.Add(1))}:
	case <-l.closed:
		return nil, net.ErrClosed
	}
	go relay(toServer, toClient)
	go relay(toClient, toServer)
	return client, nil
}

func relay(to, from net.Conn) {
	defer to.Close()
	defer from.Close()
	_, _ = io.Copy(to, from)
}

func memoryAddr(port int64) net.Addr {
	return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)}
}

// An acceptedConn has a client's address of its own, by which the middleware tells connections apart.
type acceptedConn struct {
	net.Conn
	remote net.Addr
}

func (c acceptedConn) RemoteAddr() net.Addr { return c.remote }
