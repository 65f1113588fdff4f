package pgtest

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A Fault is what a [Proxy] does with a piece of a client's data.
type Fault int

const (
	// Pass forwards it.
	Pass Fault = iota
	// CutRequest closes the connection at both ends instead.
	CutRequest
	// CutReply forwards it, and closes the connection when the server answers.
	CutReply
	// DropRequest forwards nothing more either way, and neither end is told.
	DropRequest
	// DropReply forwards it, and nothing after it.
	DropReply
	// DropTail is DropReply, but holds back the last message of a pipeline, so
	// that the server waits for it with the transaction open.
	DropTail
)

// A Rule chooses the fault for a piece of a client's data. It delays the data by
// blocking. It is called for many connections at once.
type Rule func(request []byte) Fault

// A Proxy stands between clients and a server, as a network that can fail.
type Proxy struct {
	listener net.Listener
	target   string
	rule     atomic.Pointer[Rule]
	replies  sync.RWMutex // locked while replies are held back

	mu    sync.Mutex
	links map[*link]struct{}
}

// A link is a client's connection, and the one to the server that serves it.
type link struct {
	client, server net.Conn
	dropping       atomic.Bool
	cutOnReply     atomic.Bool
}

// NewProxy starts a proxy to a server's address, which lasts as long as the test.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	Require(t, err)
	p := &Proxy{listener: listener, target: target, links: map[*link]struct{}{}}
	p.SetRule(nil)
	go p.accept()
	t.Cleanup(func() {
		Require(t, listener.Close())
		p.CutAll()
	})
	return p
}

// Address returns the host and port on which it listens.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Always returns the rule that gives all data the same fault.
func Always(fault Fault) Rule { return func([]byte) Fault { return fault } }

// SetRule replaces the rule. Without one, everything passes.
func (p *Proxy) SetRule(rule Rule) {
	if rule == nil {
		rule = Always(Pass)
	}
	p.rule.Store(&rule)
}

// HoldReplies delays all that the server sends, until release is called.
func (p *Proxy) HoldReplies() (release func()) {
	p.replies.Lock()
	return sync.OnceFunc(p.replies.Unlock)
}

// CutAll closes every connection at both ends.
func (p *Proxy) CutAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.cut()
	}
	clear(p.links)
}

func (l *link) cut() {
	_ = l.client.Close() // either may be closed already
	_ = l.server.Close()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", p.target)
		if err != nil {
			_ = client.Close()
			continue
		}
		l := &link{client: client, server: server}
		p.mu.Lock()
		p.links[l] = struct{}{}
		p.mu.Unlock()
		go l.forward(client, func(data []byte) error { return p.passRequest(l, data) })
		go l.forward(server, func(data []byte) error { return p.passReply(l, data) })
	}
}

// forward passes on what it reads, and then the connection's end.
func (l *link) forward(from net.Conn, pass func([]byte) error) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err == nil && !l.dropping.Load() {
			err = pass(buffer[:n])
		}
		switch {
		case err == nil:
			continue
		case l.dropping.Load():
			_ = from.Close()
		default:
			l.cut()
		}
		return
	}
}

func (p *Proxy) passRequest(l *link, data []byte) error {
	const syncMessageSize = 5
	switch (*p.rule.Load())(data) {
	case CutRequest:
		return io.EOF
	case CutReply:
		l.cutOnReply.Store(true)
	case DropRequest:
		l.dropping.Store(true)
		return nil
	case DropReply:
		l.dropping.Store(true)
	case DropTail:
		l.dropping.Store(true)
		data = data[:max(0, len(data)-syncMessageSize)]
	}
	_, err := l.server.Write(data)
	return err
}

func (p *Proxy) passReply(l *link, data []byte) error {
	p.replies.RLock()
	defer p.replies.RUnlock()
	if l.cutOnReply.Load() {
		return io.EOF
	}
	_, err := l.client.Write(data)
	return err
}
