package sim_test

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/fileio"
	"github.com/millrace-go/millrace/kafkaio"
	"github.com/millrace-go/millrace/statestore"
	"github.com/millrace-go/millrace/topology"
)

// RowHeader is the part of a row that no upgrade changes.
type RowHeader struct {
	ID      int
	Release int // that created the row
}

func (h RowHeader) getHeader() RowHeader { return h }

type storedRow interface{ getHeader() RowHeader }

// A row has integer fields at four sites: the row itself, an embedded struct, a leaf in several containers, and a
// recursive tree.
type (
	row0 struct {
		RowHeader
		Embedded0
		A, B  int64
		Leaf  *leaf0
		Items map[string][]leaf0
		Tree  tree0
	}
	Embedded0 struct{ X, Y int64 }
	leaf0     struct{ A, B, C int64 }
	tree0     struct {
		A        int64
		Children []*tree0
	}

	row1 struct {
		RowHeader
		Embedded1
		B, C    int64
		Leaf    *leaf1
		Entries map[string][]leaf1
		Tree    tree1
	}
	Embedded1 struct{ Y, Z int64 }
	leaf1     struct {
		B int64 `json:"bee"`
	}
	tree1 struct {
		A, Z     int64
		Children []*tree1
	}
)

// rowVariant is one of the row types.
type rowVariant struct {
	// container is the name of the map of leaves, and fieldNames has the integer fields by site.
	container  string
	fieldNames [siteCount][]string
	// declare renames a field of a site, or drops it if to is empty.
	declare [siteCount]func(job *topology.Job, from, to string)
	build   func(*topology.Job, *upgradeRelease)
}

const (
	rowSite = iota
	embeddedSite
	leafSite
	treeSite
	siteCount
)

var rowVariants = []rowVariant{
	{
		"Items", [siteCount][]string{{"A", "B"}, {"X", "Y"}, {"A", "B", "C"}, {"A"}},
		[siteCount]func(*topology.Job, string, string){
			declareField[row0],
			declareField[Embedded0],
			declareField[leaf0],
			declareField[tree0],
		}, buildUpgradeJob[row0],
	},
	{
		"Entries", [siteCount][]string{{"B", "C"}, {"Y", "Z"}, {"B"}, {"A", "Z"}},
		[siteCount]func(*topology.Job, string, string){
			declareField[row1],
			declareField[Embedded1],
			declareField[leaf1],
			declareField[tree1],
		}, buildUpgradeJob[row1],
	},
}

func declareField[T any](job *topology.Job, from, to string) {
	if to == "" {
		job.DropField[T](from)
	} else {
		job.RenameField[T](from, to)
	}
}

// visitFields calls visit with every integer field of the sites in v, in a fixed order. With allocate, it fills the containers first.
func visitFields(v reflect.Value, allocate bool, visit func(site int, name string, field reflect.Value)) {
	var visitStruct func(site int, v reflect.Value, depth int)
	visitValue := func(site int, v reflect.Value, depth int) {
		if v.Kind() == reflect.Pointer && allocate {
			v.Set(reflect.New(v.Type().Elem()))
		}
		v = reflect.Indirect(v)
		if v.IsValid() {
			visitStruct(site, v, depth)
		}
	}
	visitList := func(site int, list reflect.Value, depth int) reflect.Value {
		if allocate {
			list = reflect.MakeSlice(list.Type(), 1, 1)
		}
		for i := range list.Len() {
			visitValue(site, list.Index(i), depth)
		}
		return list
	}
	visitStruct = func(site int, v reflect.Value, depth int) {
		for field, value := range v.Fields() {
			switch {
			case value.Kind() == reflect.Int64:
				visit(site, field.Name, value)
			case field.Anonymous && field.Name != "RowHeader":
				visitStruct(embeddedSite, value, 0)
			case field.Name == "Leaf":
				visitValue(leafSite, value, 0)
			case field.Name == "Tree":
				visitValue(treeSite, value, 0)
			case field.Name == "Children" && depth < treeDepth:
				if children := visitList(treeSite, value, depth+1); allocate {
					value.Set(children)
				}
			case value.Kind() == reflect.Map && allocate:
				value.Set(reflect.MakeMap(value.Type()))
				value.SetMapIndex(reflect.ValueOf("key"), visitList(leafSite, reflect.Zero(value.Type().Elem()), 0))
			case value.Kind() == reflect.Map && value.Len() > 0:
				visitList(leafSite, value.MapIndex(reflect.ValueOf("key")), 0)
			}
		}
	}
	visitStruct(rowSite, v, 0)
}

const treeDepth = 2

// siteOccurrences is the number of times that each site occurs in a row.
var siteOccurrences = [siteCount]int{1, 1, 2, treeDepth + 1}

// observation is a row as one release has read it from an operator.
type observation struct {
	RowHeader
	Operator string
	Reader   int // the release
	// Values has, by site and field name, the value at each occurrence.
	Values [siteCount]map[string][]int64
}

func (r *upgradeRelease) observe(operator string, header RowHeader, row reflect.Value) observation {
	if r.features[interrupts] {
		r.countWork()
	}
	o := observation{RowHeader: header, Operator: operator, Reader: r.index}
	visitFields(row, false, func(site int, name string, field reflect.Value) {
		if o.Values[site] == nil {
			o.Values[site] = map[string][]int64{}
		}
		o.Values[site][name] = append(o.Values[site][name], field.Int())
	})
	return o
}

// upgradeOperators names the operators that a job can have. Each emits every row exactly once.
var upgradeOperators = []string{
	"frames", "states", "fold", "partials", "records", "sessions", "interval", "window-join", "as-of", "broadcast",
}

func buildUpgradeJob[T storedRow](job *topology.Job, r *upgradeRelease) {
	ids := kafkaio.Read(job, "in", codec.JSON[int]).
		WithEventTime(func(id int) time.Time { return time.Unix(int64(id), 0) }, 0, topology.NeverIdle())
	rows := ids.Map(func(id int) (row T) {
		v := reflect.ValueOf(&row).Elem()
		v.Field(0).Set(reflect.ValueOf(RowHeader{ID: id, Release: r.index}))
		visitFields(v, true, func(site int, name string, field reflect.Value) {
			field.SetInt(getFieldValue(id, r.fieldIDs[site][name]))
		})
		return row
	})
	if r.usesJSON {
		rows = rows.WithCodec(codec.JSON)
	}
	addSinks(rows.Map(func(row T) int { return row.getHeader().ID }), "source", r)
	keyBy := func(keyCount int) topology.KeyedStream[int, T] {
		return rows.KeyBy(func(row T) int { return row.getHeader().ID % keyCount })
	}
	write := func(operator string, in topology.KeyedStream[int, []T]) {
		observations := in.FlatMap(func(rows []T) iter.Seq[observation] {
			var all []observation
			for _, row := range rows {
				all = append(all, r.observe(operator, row.getHeader(), reflect.ValueOf(row)))
			}
			return slices.Values(all)
		})
		kafkaio.Write(observations, "observations", codec.JSON)
	}
	appendRow := func(rows []T, row T) []T { return append(rows, row) }
	mergeRows := func(a, b []T) []T { return append(a, b...) }
	resultValue := func(result topology.Result[int, []T]) []T { return result.Value }
	second := func(_, row T) []T { return []T{row} }
	const span = 20 * time.Second
	for _, operator := range r.operators {
		var out topology.KeyedStream[int, []T]
		switch operator {
		case "frames":
			out = keyBy(3).Map(func(row T) []T { return []T{row} }).WithName(operator)
			addSinks(out.Map(func(rows []T) int { return rows[0].getHeader().ID }).Unkeyed(), "keyed", r)
		case "states":
			out = keyBy(3).Process(holdInStates[T](r.features[failingHandlers])).WithName(operator)
		case "fold":
			// The accumulator is the key's rows, and only the complete one is emitted.
			out = keyBy(upgradeRowCount / 3).
				Fold(appendRow).
				WithName(operator).
				Filter(func(rows []T) bool { return len(rows) == 3 })
		case "partials":
			windows := keyBy(3).Window(topology.Tumbling(span))
			if r.features[earlyResults] {
				windows = windows.WithEarlyResults(50 * time.Millisecond)
			}
			out = windows.Aggregate(appendRow, mergeRows).WithName(operator).Map(resultValue)
			if r.features[earlyResults] {
				byFirstID := out.KeyBy(func(rows []T) int { return rows[0].getHeader().ID })
				out = byFirstID.Fold(mergeRows).WithName("final-results")
			}
		case "records":
			out = keyBy(3).Window(topology.Tumbling(span)).ProcessWindow(func(c *topology.WindowContext[int, []T], rows []T) error {
				c.Emit(slices.Clone(rows))
				return nil
			}).WithName(operator)
		case "sessions":
			sessions := keyBy(3).Window(topology.Session(span)).Aggregate(appendRow, mergeRows).WithName(operator)
			if r.usesJSON {
				sessions = sessions.WithAccumulatorCodec(codec.JSON[[]T])
			}
			out = sessions.Map(resultValue)
		case "interval":
			out = keyBy(upgradeRowCount).
				Interval(keyBy(upgradeRowCount), -span, span).
				Join(second).
				WithName(operator)
		case "window-join":
			out = keyBy(upgradeRowCount).
				SameWindow(keyBy(upgradeRowCount), topology.Tumbling(span)).
				Join(second).
				WithName(operator)
		case "as-of":
			changes := keyBy(upgradeRowCount).FlatMap(func(row T) iter.Seq[topology.Change[T]] {
				if r.features[unorderedChanges] {
					return slices.Values([]topology.Change[T]{{}, {Deleted: true}, {Value: row}})
				}
				return slices.Values([]topology.Change[T]{{Value: row}})
			})
			out = keyBy(upgradeRowCount).AsOf(topology.FromChanges(changes)).Join(second).WithName(operator)
		case "broadcast":
			out = holdInBroadcast(rows, keyBy(1))
		}
		write(operator, out)
	}
}

// holdInStates keeps each row in a value, a list or a map, until the end or until the value is replaced.
// With failsFirst, a row's first attempt overwrites the fields of all that it can reach, and then fails.
func holdInStates[T storedRow](failsFirst bool) func(*topology.KeyedContext[int, []T]) func(T) error {
	return func(c *topology.KeyedContext[int, []T]) func(T) error {
		value := statestore.NewValue[*T](c, "value")
		list := statestore.NewList[T](c, "list").WithCodec(codec.JSON)
		byID := statestore.NewMap[int, T](c, "map")
		getValue := func() []T {
			if row := value.Get(); row != nil {
				return []T{*row}
			}
			return nil
		}
		getCollections := func() []T {
			return slices.AppendSeq(slices.Collect(list.All()), maps.Values(maps.Collect(byID.All())))
		}
		c.OnEnd(func() error {
			c.Emit(slices.Concat(getValue(), getCollections()))
			return nil
		})
		hasFailed := false
		return func(row T) error {
			hasFailed = failsFirst && !hasFailed
			if hasFailed {
				for _, reached := range slices.Concat([]T{row}, getValue(), getCollections()) {
					visitFields(reflect.ValueOf(&reached).Elem(), false,
						func(_ int, _ string, field reflect.Value) { field.SetInt(-1) })
				}
				return topology.Transient(errors.New("the first attempt fails"))
			}
			switch id := row.getHeader().ID; id / 3 % 3 {
			case 0:
				c.Emit(getValue())
				value.Set(&row)
			case 1:
				list.Append(row)
			default:
				byID.Set(id, row)
			}
			return nil
		}
	}
}

// holdInBroadcast emits the broadcast state at the end, for the one key of keyed.
func holdInBroadcast[T storedRow](rows topology.Stream[T], keyed topology.KeyedStream[int, T]) topology.KeyedStream[int, []T] {
	byID := rows.Broadcast().FoldBroadcast(func(m *statestore.Map[int, T], row T) error {
		m.Set(row.getHeader().ID, row)
		return nil
	})
	return keyed.ProcessBroadcast(byID, func(c *topology.KeyedContext[int, []T], view statestore.View[int, T]) func(T) error {
		c.OnEnd(func() error {
			c.Emit(slices.SortedFunc(maps.Values(maps.Collect(view.All())), func(a, b T) int {
				return cmp.Compare(a.getHeader().ID, b.getHeader().ID)
			}))
			return nil
		})
		return func(T) error { return nil }
	}).WithName("broadcast")
}

// addSinks gives a stage the release's file sinks for it, and a Kafka sink that says which release has processed each row there.
func addSinks(ids topology.Stream[int], stage string, r *upgradeRelease) {
	kafkaio.Write(ids.Map(func(id int) processedRow { return processedRow{stage, id, r.index} }),
		"processed", codec.JSON)
	for _, sink := range r.sinks {
		if sink.stage != stage {
			continue
		}
		var options []fileio.Option
		if sink.isGzip {
			options = append(options, fileio.Gzip())
		}
		fileio.Write(ids.Map(strconv.Itoa), sink.directory, codec.String, options...)
	}
}

type processedRow struct {
	Stage       string
	ID, Release int
}
