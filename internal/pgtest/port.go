package pgtest

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
)

// reservePort picks a port that stays free while its server is starting or stopped.
// It is below those that systems give to outgoing connections. Other daemons, in
// any process, keep off it until the reservation is closed.
func reservePort() (port string, reservation io.Closer, err error) {
	const first, count, tries = 15000, 15000, 100
	for range tries {
		port = strconv.Itoa(first + rand.IntN(count))
		if reservation, err = reserve(net.JoinHostPort(loopback, port)); err == nil {
			return port, reservation, nil
		}
	}
	return "", nil, err
}

// reserve holds the UDP port of the same number, which no server needs, as a lock.
func reserve(address string) (io.Closer, error) {
	lock, err := net.ListenPacket("udp", address)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	if err == nil {
		err = listener.Close()
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}
