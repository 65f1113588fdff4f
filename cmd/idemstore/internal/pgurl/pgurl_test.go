package pgurl

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAURLIsShownWithoutItsPassword(t *testing.T) {
	for _, row := range []struct{ text, password, shown string }{
		{"postgres://app:s3cret@db:5432/orders", "s3cret", "postgres://app@db:5432/orders"},
		{"postgresql://app:s3%2Fc%40ret@db/orders?sslmode=disable", "s3/c@ret", "postgresql://app@db/orders?sslmode=disable"},
		{"postgres://db/orders?password=s3c@ret&user=app&sslpassword=s3cret", "s3c@ret", "postgres://db/orders?user=app"},
		{"postgres://db/orders?pass%77ord=s3cret", "s3cret", "postgres://db/orders"},
		{"postgres://app:s3cret@a:1,b:2/orders", "s3cret", "postgres://app@a:1,b:2/orders"},
		{"postgres://?host=/run/postgresql&password=s3cret", "s3cret", "postgres:///?host=%2Frun%2Fpostgresql"},
	} {
		parsed, err := Parse(row.text)
		require.NoError(t, err, row.text)
		assert.Equal(t, row.password, parsed.Pool.ConnConfig.Password)
		assert.Equal(t, row.shown, Show(row.text))
	}
}

func TestABadURLGivesNoPartOfThePassword(t *testing.T) {
	for _, text := range []string{
		"postgres://app:s3cret@db:port/orders",
		"postgres://app:s3cret@db:99999/orders",
		"postgres://app:s3cret%zz@db/orders",
		"postgres://app:s3cret s3cret@db/orders",
		"postgres://app:12/s3cret@db/orders",
		"postgres://app:12?s3cret@db/orders",
		"postgres://app:12?s3cret=x@db/orders",
		"postgres://app:12#s3cret@db/orders",
		"postgres://app:x@s3cret/y@db/orders",
		"postgres://app:x@s3cret@db/orders",
		"postgres://db?password=x@s3cret",
		"postgres://app:s3cret/orders",
		"postgres://app:s3cret@[::1/orders",
		"postgres://db/orders?password=x&s3cret",
		"postgres://db/orders?password=s3cret%",
		"postgres://db/orders&password=s3cret",
		"postgres://db/orders;Password=s3cret",
		"postgres://db/orders password=s3cret",
		"postgres://db/orders?sslmode=disable?password=s3cret",
		"postgres://db/orders?user=app,password=s3cret",
		"postgres://db/orders?schema=jobs?password=s3cret",
		"postgres://db/orders?password=s3cret;sslmode=disable",
		"postgres://db/orders?password=s3cret&sslmode=nonsense",
		"postgres://db/orders?password=s3cret&pool_max_conns=x",
		"postgres://db/orders?password=s3cret&default_query_exec_mode=x",
		"postgres://db/orders?password=s3cret&grace=soon",
		"postgres://db/orders?password=s3cret&schema=",
	} {
		_, err := Parse(text)
		require.Error(t, err, text)
		assert.NotContains(t, err.Error()+Show(text), "s3cret", text)
	}
}

func TestTheStoresOwnParametersStayWithUs(t *testing.T) {
	parsed, err := Parse("postgres://db/orders?schema=My%20Keys&grace=1m&application_name=cron")
	require.NoError(t, err)
	assert.Equal(t, "My Keys", parsed.Schema)
	assert.Equal(t, time.Minute, parsed.Grace)
	assert.Equal(t, "cron", parsed.Pool.ConnConfig.RuntimeParams["application_name"])
	assert.NotContains(t, parsed.Pool.ConnConfig.RuntimeParams, "schema")
	assert.NotContains(t, parsed.Pool.ConnConfig.RuntimeParams, "grace")
}

func TestWhatResemblesADatabase(t *testing.T) {
	for _, text := range []string{
		"postgres:/app:pw@db/orders", "postgres//app:pw@db", " postgres://db", `"postgres://db"`, "POSTGRES://db",
		"jdbc:postgresql://db/orders", "postgresql+psycopg://db", "host=db dbname=orders", "user=app password=pw",
	} {
		assert.True(t, Resembles(text), text)
	}
	for _, text := range []string{"jobs.db", "/var/lib/postgres/jobs.db", "postgres:jobs.db", "host=web1.db", "me@postgres.db"} {
		assert.False(t, Resembles(text), text)
	}
}
