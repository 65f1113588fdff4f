package idemhttp

import (
	"context"
	"net"
	"net/http"
	"reflect"
	"sync"
)

// baseContext returns the context that the request's server got from its BaseContext function.
// The request's own context ends with that one, but also with a disconnect, and does not say which.
//
// The function is meant to be called once for each listener, and may make a new context each time.
// So the one in use is looked for among the ancestors of the request's: it is the parent of the one
// to which the server added itself.
func baseContext(request context.Context) context.Context {
	if enclosing, ok := request.Value(heldKey{}).(held); ok {
		return enclosing.base
	}
	server, _ := request.Value(http.ServerContextKey).(*http.Server)
	if server == nil || server.BaseContext == nil {
		return context.Background()
	}
	ctx := request
	for ctx.Value(http.ServerContextKey) == server {
		if ctx.Done() == nil { // outer middleware has detached the request, or the server never stops it
			return context.Background()
		}
		parent, ok := parentOf(ctx)
		if !ok {
			return server.BaseContext(addressOnly{request})
		}
		ctx = parent
	}
	return ctx
}

// parentOf returns the context that ctx embeds, as the standard library's contexts do.
func parentOf(ctx context.Context) (parent context.Context, ok bool) {
	value := reflect.Indirect(reflect.ValueOf(ctx))
	if value.Kind() != reflect.Struct {
		return nil, false
	}
	field, found := value.Type().FieldByName("Context")
	if !found {
		return nil, false
	}
	embedded, err := value.FieldByIndexErr(field.Index)
	if err != nil || !embedded.CanInterface() {
		return nil, false
	}
	return reflect.TypeAssert[context.Context](embedded)
}

// addressOnly stands in for the listener on which a request came.
type addressOnly struct{ request context.Context }

func (addressOnly) Accept() (net.Conn, error) { return nil, net.ErrClosed }
func (addressOnly) Close() error              { return nil }

func (l addressOnly) Addr() net.Addr {
	addr, _ := l.request.Value(http.LocalAddrContextKey).(net.Addr)
	return addr
}

// A closeNotice is the channel of http.CloseNotifier. It fires when the server stops, and when the
// client has left and the response is past storing.
type closeNotice struct {
	base, request context.Context

	mu               sync.Mutex
	fired            chan bool // nil until the handler asks
	tellOfDisconnect bool
	unwatch          []func() bool
}

func (n *closeNotice) channel() <-chan bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.fired == nil {
		n.fired = make(chan bool, 2) // room for both causes
		n.watch(n.base)
		if n.tellOfDisconnect {
			n.watch(n.request)
		}
	}
	return n.fired
}

// allowDisconnect is called at most once.
func (n *closeNotice) allowDisconnect() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.tellOfDisconnect = true
	if n.fired != nil {
		n.watch(n.request)
	}
}

func (n *closeNotice) watch(ctx context.Context) {
	fired := n.fired
	n.unwatch = append(n.unwatch, context.AfterFunc(ctx, func() { fired <- true }))
}

func (n *closeNotice) stopWatching() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, unwatch := range n.unwatch {
		unwatch()
	}
}
