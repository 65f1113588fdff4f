package pgtest

import (
	"math/rand/v2"
	"net"
	"strconv"
)

// freePort picks a port below those that systems give to outgoing connections,
// so that none takes it while its server is restarting.
func freePort() (port string, err error) {
	const first, count, tries = 15000, 15000, 100
	for range tries {
		port = strconv.Itoa(first + rand.IntN(count))
		var listener net.Listener
		if listener, err = net.Listen("tcp", net.JoinHostPort(loopback, port)); err == nil {
			return port, listener.Close()
		}
	}
	return "", err
}
