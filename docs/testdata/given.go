// The names that the manual's snippets take for granted. A snippet that declares one of them wins.
package snippet

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/big"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

type Order struct{ ID string }
type Payment struct{}
type Country struct{}
type Event struct{}
type Rule struct{ Limit int64 }
type Visit struct{ Clicks int }
type Expired struct{ Key string }
type Alert struct{ Card, Rule string }

type Sale struct {
	Order   Order
	Payment *Payment
}

type Located struct {
	Order   Order
	Country *Country
}

type Txn struct {
	Card  string
	Cents int64
}

type Click struct {
	User string
	At   time.Time
}

func (Order) Key() string
func (Order) Country() string
func (Payment) Key() string
func (Event) Key() string
func (Event) Time() time.Time
func (Click) Key() string
func (Click) Time() time.Time

func build(*topology.Job)
func Visits(*topology.Job)
func newAPI(*millrace.Instance) http.Handler

var (
	ctx      context.Context
	cfg      millrace.Config
	job      *topology.Job
	c        *topology.KeyedContext[string, Expired]
	orders   topology.Stream[Order]
	payments topology.Stream[Payment]
	clicks   topology.Stream[Click]
	totals   topology.KeyedStream[string, int64]
	txns     topology.KeyedStream[string, Txn]
	crm      interface {
		Enrich(context.Context, Order) (Located, error)
	}
)
