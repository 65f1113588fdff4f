package idemhttp

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/idemstore/idemstore"
)

const ttlHeader = "Idempotency-Ttl"

// clientTTL returns the TTL that the client asked for, capped at limit. It returns 0 if the client
// did not ask, or if limit is 0.
func clientTTL(h http.Header, limit time.Duration) (time.Duration, *Problem) {
	values := h[ttlHeader]
	if limit == 0 || len(values) == 0 {
		return 0, nil
	}
	// ParseUint reports a number that is too large before it has seen every character.
	if len(values) > 1 || strings.Trim(values[0], "0123456789") != "" {
		return 0, ttlInvalid
	}
	seconds, err := strconv.ParseUint(values[0], 10, 64)
	if seconds == 0 || err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, ttlInvalid
	}
	return time.Duration(min(seconds, uint64(limit/time.Second))) * time.Second, nil
}

// ttlBeyond returns a TTL that outlasts a key which is accepted until expires. The margin serves
// late retries, and covers a request that passed the check in time but reaches the store later.
func ttlBeyond(expires time.Time, ttl time.Duration) time.Duration {
	left := max(time.Until(expires), 0)
	margin := max(ttl, 24*time.Hour)
	return left + min(margin, idemstore.Forever-left)
}
