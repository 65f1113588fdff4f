package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/examples/internal/stagetest"
)

const want = `Paying order-1: the gateway charges, and before its reply
  *** killed ***
Paying order-2: before the request reaches the gateway
  *** killed ***
The service restarts, and the clients retry.
  order-1 is in doubt, and is not charged again
  order-2 is in doubt, and is not charged again
The reconciler asks the gateway about both, and the clients retry.
  order-1 is paid by ch_1
  order-2 is paid by ch_2
The gateway's ledger: [ch_1,pay-order-1,1500 ch_2,pay-order-2,1500]
`

func TestStory(t *testing.T) { require.Equal(t, want, stagetest.Output(t)) }
