package idemgrpc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/idemstore/idemstore/idemhttp"
)

const (
	keyMetadata      = "idempotency-key"
	replayedMetadata = "idempotent-replayed"
	maxKeySize       = 255
)

// Global is the scope for a service with one client: all calls share one key
// space, so anyone who knows a key and its request can read the reply.
func Global(context.Context) string {
	return "\x00global" // unlike any account's name
}

// StoreKey returns the key under which the interceptor records a client's key,
// for use with the store's Get and Reclaim. With an empty key it returns the
// prefix of all the keys in that scope, for List.
//
// It looks like "grpc/acme/order-17/". Different arguments give different results,
// which fit the store's limit however long the arguments are, and do not change
// between versions.
func StoreKey(scope, key string) string {
	return "grpc/" + strings.TrimPrefix(idemhttp.StoreKey(scope, key), "http/")
}

// clientKey returns the key that the client sent, or "" if it sent none.
func clientKey(ctx context.Context) (string, error) {
	keys := slices.Compact(metadata.ValueFromIncomingContext(ctx, keyMetadata))
	if len(keys) == 0 {
		return "", nil
	}
	key := strings.Trim(keys[0], " ") // as a proxy on the way might
	switch {
	// A proxy may join two values with a comma, and that must not make a new key.
	case len(keys) > 1, strings.Contains(key, ","):
		return "", keyInvalid("the call has more than one, or it has a comma")
	case key == "":
		return "", keyInvalid("it is empty")
	case len(key) > maxKeySize:
		return "", keyInvalid(fmt.Sprintf("it is longer than %d bytes", maxKeySize))
	case strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }):
		return "", keyInvalid("it has a character that is not printable ASCII")
	}
	return key, nil
}
