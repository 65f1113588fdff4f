package bench

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestQuantilesAreWithinOnePercent(t *testing.T) {
	for _, unit := range []time.Duration{1, 3, time.Microsecond, time.Second, math.MaxInt64 / 1000} {
		var l latencies
		for i := range time.Duration(1000) {
			l.add((i + 1) * unit)
		}
		assert.EqualValues(t, 1000, l.count())
		assert.InEpsilon(t, 500*unit, l.quantile(0.50), 0.01)
		assert.InEpsilon(t, 990*unit, l.quantile(0.99), 0.01)
	}
}
