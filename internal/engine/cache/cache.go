package cache

import (
	"container/list"
	"errors"
	"iter"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/duckwatch/duckwatch/internal/engine/labelindex"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A Config says what a Cache is for.
type Config struct {
	// Resource is zero if the kind has not been resolved.
	Resource kinds.Resource
	// Err, if set, is the answer to every read.
	Err error
	// Expired, if set, is asked by every read for an error that overrides its answer.
	Expired func() error
	// Unordered says that resourceVersions are not to be compared. News is then
	// taken in the order in which it comes, so it must come from one place.
	Unordered bool
	// IdleGrace is how long a cancelled subscription goes on holding its reference.
	IdleGrace time.Duration
	// Deletions, if set, are the objects that are absent whatever any news says.
	Deletions *writes.Deletions
	// Weighed, if set, is told of each change to the bytes that are cached, until Discard. It
	// must not block.
	Weighed func(added int)
	// Notify, if set, is called when TakeChanges or Sweep has new work. It must not
	// block.
	Notify func()
	// Wakes and SuppressedWakes, if set, count the changes that subscribers were
	// told of, and the writes that they could not see.
	Wakes, SuppressedWakes *atomic.Int64
}

// The errors that tell the owner to replace the cache.
var (
	ErrUnordered = errors.New("the server's resourceVersions are not ordered")
	ErrWentBack  = errors.New("the server has gone back to an earlier resourceVersion")
)

// A version is a resourceVersion of the whole collection, which may be later than
// that of any object in it. In an unordered cache it is a serial number.
type version uint64

func (v version) String() string { return strconv.FormatUint(uint64(v), 10) }

// A Cache is safe for concurrent use.
type Cache struct {
	config Config
	// foreign counts the subscriptions whose shape cannot be read from protobuf.
	foreign atomic.Int64

	mu sync.Mutex
	// namespaces holds the root under "".
	namespaces map[string]*namespace
	root       *namespace
	totals     Counts
	weight     int
	shared     sharedShapes
	// newest is the highest version that any watch or read has brought.
	newest  version
	watches map[*Watch]struct{}
	reads   map[*Read]struct{}
	// scans are the reads that cover more than one name.
	scans map[*Read]struct{}
	// gone holds the last known versions of objects that have no entry, where a
	// lagging watch or read could otherwise bring back an earlier one.
	gone map[types.NamespacedName]version
	// entering holds the entries that exist only because an announcement says that
	// their object is entering a selector.
	entering map[*entry]struct{}
	// behind holds the entries whose content lacks a write of this process, with the
	// write's version. unseen holds the writes that have no version to wait for.
	behind map[*entry]version
	unseen map[types.NamespacedName]map[*Unseen]struct{}
	held   map[heldRead]struct{}
	// postponed holds the latest *postponement of each object by its key, or is nil.
	postponed *utilcache.Expiring
	// dropped holds the UIDs of the last few objects that left the cache.
	dropped []string
	// idle lists the idlers in the order in which their grace ends, and idlers finds them.
	idle   list.List
	idlers map[idlerKey]*list.Element
	// spares holds them by namespace, and the cluster's under "". spareBytes is the sum of
	// their received.
	spares     map[string]*spares
	spareBytes int
	nextTidy   time.Time
	changes    Changes
}

// Counts say how much a cache, or a part of it, holds.
type Counts struct {
	// References counts distinct names and selectors, idle ones included.
	References    int
	Subscriptions int
	Objects       int
}

// Plus returns the sum of two counts.
func (c Counts) Plus(other Counts) Counts {
	return Counts{c.References + other.References, c.Subscriptions + other.Subscriptions, c.Objects + other.Objects}
}

// A namespace holds the references to one namespace. The root, whose name is
// empty, holds cluster-scoped names and the selectors over all namespaces.
type namespace struct {
	cache   *Cache
	name    string
	counts  Counts
	entries map[string]*entry
	// selectors holds, by its text, one selector for each shape that it is read in.
	selectors map[string][]*selector
	index     labelindex.Index[*selector]
	wide      *Watch
	narrow    map[kinds.Scope]*Watch
}

// New returns an empty cache.
func New(config Config) *Cache {
	if config.Wakes == nil {
		config.Wakes, config.SuppressedWakes = new(atomic.Int64), new(atomic.Int64)
	}
	c := &Cache{
		config: config, namespaces: map[string]*namespace{}, spares: map[string]*spares{},
		watches: map[*Watch]struct{}{}, reads: map[*Read]struct{}{}, scans: map[*Read]struct{}{}, entering: map[*entry]struct{}{},
	}
	c.root = c.ensureNamespace("")
	return c
}

// Format returns the format in which whole objects serve every subscription.
func (c *Cache) Format() shape.Format {
	if c.foreign.Load() == 0 {
		return shape.Protobuf
	}
	return shape.JSON
}

// Totals counts all that the cache holds.
func (c *Cache) Totals() Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.totals
}

// CountsIn counts what one namespace holds, or the root for "".
func (c *Cache) CountsIn(namespace string) Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ns := c.namespaces[namespace]; ns != nil {
		return ns.counts
	}
	return Counts{}
}

// CountsOf counts what one name or selector holds.
func (c *Cache) CountsOf(scope kinds.Scope) (counts Counts) {
	c.mu.Lock()
	defer c.mu.Unlock()
	count := func(r *reference, objects int) {
		counts.References, counts.Objects = 1, max(counts.Objects, objects)
		for range r.subscribers {
			counts.Subscriptions++
		}
	}
	if e := c.named(scope); e != nil && e.object != nil {
		count(&e.reference, 1)
	} else if e != nil {
		count(&e.reference, 0)
	}
	for _, s := range c.selectorsOf(scope) {
		count(&s.reference, len(s.members))
	}
	return counts
}

// AppendSubscribers appends those who follow an object in the Metadata shape.
func (c *Cache) AppendSubscribers(found []source.Subscription, key types.NamespacedName, set labels.Set) []source.Subscription {
	c.mu.Lock()
	defer c.mu.Unlock()
	collect := func(r *reference) {
		for s := range r.subscribers {
			if s.shape() == shape.Metadata {
				found = append(found, s)
			}
		}
	}
	for _, ns := range c.over(key.Namespace) {
		if ns == nil {
			continue
		}
		if e := ns.entries[key.Name]; e != nil {
			collect(&e.reference)
		}
		if len(ns.selectors) > 0 {
			for _, s := range ns.index.AppendMatches(nil, set, maps.All(set)) {
				collect(&s.reference)
			}
		}
	}
	return found
}

// Identity returns an object's identity and labels as they are cached, or nil.
func (c *Cache) Identity(key types.NamespacedName) *shape.Object {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entry(key); e != nil {
		return e.object
	}
	return nil
}

// Unused reports whether the cache has no subscription, idle or not.
func (c *Cache) Unused() bool { return c.Totals().References == 0 }

// The methods below need the mutex.

// ensureNamespace returns a namespace, new if need be.
func (c *Cache) ensureNamespace(name string) *namespace {
	ns := c.namespaces[name]
	if ns == nil {
		ns = &namespace{cache: c, name: name, entries: map[string]*entry{}}
		c.namespaces[name] = ns
	}
	return ns
}

func (n *namespace) removeIfEmpty() {
	if n.name != "" && len(n.entries) == 0 && len(n.selectors) == 0 && n.wide == nil && len(n.narrow) == 0 && n.cache.namespaces[n.name] == n {
		delete(n.cache.namespaces, n.name)
	}
}

func (n *namespace) count(add Counts) {
	n.counts, n.cache.totals = n.counts.Plus(add), n.cache.totals.Plus(add)
}

// over returns the namespaces whose references can cover an object. The first may
// be nil.
func (c *Cache) over(name string) [2]*namespace {
	if name == "" {
		return [2]*namespace{nil, c.root}
	}
	return [2]*namespace{c.namespaces[name], c.root}
}

// under yields the namespaces that a wide watch of one, or of "", covers.
func (c *Cache) under(name string) iter.Seq[*namespace] {
	if name == "" {
		return maps.Values(c.namespaces)
	}
	return func(yield func(*namespace) bool) {
		if ns := c.namespaces[name]; ns != nil {
			yield(ns)
		}
	}
}

// entry returns an object's entry, or nil.
func (c *Cache) entry(key types.NamespacedName) *entry {
	if ns := c.namespaces[key.Namespace]; ns != nil {
		return ns.entries[key.Name]
	}
	return nil
}

func keyOf(scope kinds.Scope) types.NamespacedName {
	return types.NamespacedName{Namespace: scope.Namespace, Name: scope.Name}
}

// named returns the entry of a scope's name, if some subscription names it.
func (c *Cache) named(scope kinds.Scope) *entry {
	if e := c.entry(keyOf(scope)); e != nil && e.named() {
		return e
	}
	return nil
}

// selectorsOf returns the selectors with a scope's text. The slice is never changed.
func (c *Cache) selectorsOf(scope kinds.Scope) []*selector {
	if ns := c.namespaces[scope.Namespace]; ns != nil && scope.Name == "" {
		return ns.selectors[scope.Selector]
	}
	return nil
}

// takeVersion reads a resourceVersion, or in an unordered cache takes the next number.
func (c *Cache) takeVersion(text string) (version, error) {
	if c.config.Unordered {
		c.newest++
		return c.newest, nil
	}
	v, err := strconv.ParseUint(text, 10, 64)
	if err != nil || v == 0 {
		return 0, ErrUnordered
	}
	return version(v), nil
}
