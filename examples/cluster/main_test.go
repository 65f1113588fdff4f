package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/idemstore/idemstore/examples/internal/stagetest"
	"github.com/idemstore/idemstore/internal/pgtest"
)

const want = `Three replicas share a database. Each order goes to all of them at once.
  order-1: 3 replicas answer 201 ch_1
  order-2: 3 replicas answer 201 ch_2
Replica 1 takes order-3, charges the card, and before it can record that
  *** killed ***
The other two carry on, and the client retries there.
  order-3: 2 replicas answer 500, and do not charge again
  order-4: 2 replicas answer 201 ch_3
A reconciler finds the charge at the gateway, and the client retries.
  order-3: 2 replicas answer 201 ch_4
In the end:
  order-1 has 1 charge [ch_1] and 1 row
  order-2 has 1 charge [ch_2] and 1 row
  order-3 has 1 charge [ch_4] and 1 row
  order-4 has 1 charge [ch_3] and 1 row
`

// numberCharges replaces the random id of each charge by its order of appearance.
func numberCharges(output string) string {
	numbers := map[string]int{}
	return regexp.MustCompile(`ch_\w+`).ReplaceAllStringFunc(output, func(id string) string {
		if numbers[id] == 0 {
			numbers[id] = len(numbers) + 1
		}
		return fmt.Sprint("ch_", numbers[id])
	})
}

func TestStory(t *testing.T) {
	url := pgtest.Private(t).URL() // which also skips both if PostgreSQL is missing

	t.Run("on a scratch server", func(t *testing.T) {
		t.Parallel()
		require.Equal(t, want, numberCharges(stagetest.Output(t)))
	})
	t.Run("at a URL", func(t *testing.T) {
		t.Parallel()
		output, err := exec.CommandContext(t.Context(), "go", "run", ".", url).CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Equal(t, want, numberCharges(string(output)))

		conn, err := pgx.Connect(t.Context(), url)
		require.NoError(t, err)
		defer func() { _ = conn.Close(t.Context()) }()
		var left int
		require.NoError(t, conn.QueryRow(t.Context(), `SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'idemstore%'`).Scan(&left))
		require.Zero(t, left, "schemas are left")
	})
}
