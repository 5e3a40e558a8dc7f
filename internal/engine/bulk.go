package engine

import (
	"cmp"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/duckwatch/duckwatch/internal/engine/cache"
	"github.com/duckwatch/duckwatch/internal/engine/plan"
	"github.com/duckwatch/duckwatch/internal/kube/kinds"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
	"github.com/duckwatch/duckwatch/internal/kube/shape"
)

const (
	// Completed fills count in favour of a bulk read. The count is reset after
	// madeLasts with no fill.
	madeLasts = 5 * time.Second
	// If the objects' size is unknown, the first page asks for firstPage objects, and
	// each later page for pageGrowth times more. Little is lost if they turn out large.
	firstPage, pageGrowth = 2, 8
	// metadataSize is what an object's metadata is taken to be until it is measured.
	metadataSize = 1 << 10
)

// A namespace has one backlog for the fills that need the objects' content, and one
// for those that metadata is enough for. The root's count those of every namespace.
const (
	ofContent = iota
	ofMetadata
)

type backlog struct {
	plan.Backlog
	lastMade time.Time
	// running is the bulk read under way, or nil.
	running *bulk
	// abandonedAt is how many fills the last bulk read that was dearer would have saved.
	abandonedAt int
}

func (r *remote) backlogKind(due cache.Due) int {
	if r.route.onlyMetadata || due == cache.Gap {
		return ofMetadata
	}
	return ofContent
}

// over returns the scopes that hold a namespace, the root first.
func (r *remote) over(n *namespace) []*namespace {
	if n == r.root {
		return []*namespace{r.root}
	}
	return []*namespace{r.root, n}
}

// backlogsOver returns the backlogs that a fill counts in, the root's first.
func (r *remote) backlogsOver(f *fill) (found []*backlog) {
	for _, top := range r.over(f.home) {
		if b := r.backlogIn(top, f); b != nil {
			found = append(found, b)
		}
	}
	return found
}

// backlogIn returns nil if the scope may not be read in bulk for the fill.
func (r *remote) backlogIn(top *namespace, f *fill) *backlog {
	if kind := r.backlogKind(f.due); kind == ofMetadata || r.mayDownload(top, f.Demand) {
		return &top.backlogs[kind]
	}
	return nil
}

func (n *namespace) noteCount(count int) {
	for i := range n.backlogs {
		n.backlogs[i].Count = cmp.Or(count, n.backlogs[i].Count)
	}
}

func (r *remote) noteFilled(f *fill, size int) {
	if size > 0 {
		r.meanSize = (3*cmp.Or(r.meanSize, size) + size) / 4
	}
	// No spare entry would have saved the fill of a name that is absent.
	if f.due == cache.Unserved && (size > 0 || f.Scope.Name == "") {
		r.noteMade(f.home, f.Demand)
	}
}

// noteMade counts the request for a new reference in favour of a bulk read that leaves spare
// entries. Even of metadata, those hold what nobody references, and a Secret's annotations may
// repeat its data.
func (r *remote) noteMade(n *namespace, d cache.Demand) {
	for _, top := range r.over(n) {
		b := &top.backlogs[r.backlogKind(cache.Unserved)]
		b.forgetOldFills()
		if r.mayDownload(top, d) {
			b.Made, b.lastMade = b.Made+weightOf(d.Scope), time.Now()
		}
		if r.stockDownloads(top, d) {
			b.Blocked++
		}
		if plan.Starting(b.Backlog, top.width(), len(r.namespaces)-1) {
			r.setFor(madeLasts+r.engine.factory.config.IdleGrace, top, &top.starting)
		}
	}
}

func (b *backlog) forgetOldFills() {
	if time.Since(b.lastMade) > madeLasts {
		b.Made, b.Blocked = 0, 0
	}
}

var secrets = schema.GroupResource{Resource: "secrets"}

// mayCarryWhole reports whether a wide watch may bring whole objects that nobody references.
// It needs no mutex.
func (r *remote) mayCarryWhole() bool {
	return !r.route.onlyMetadata && r.route.resource.GroupResource() != secrets
}

// mayDownload reports whether all the objects of a scope may be read on behalf of a demand.
func (r *remote) mayDownload(top *namespace, d cache.Demand) bool {
	return r.route.resource.GroupResource() != secrets || r.stockDownloads(top, d)
}

// stockDownloads reports whether a demand is of the manager's client, over the factory's own
// connection, and controller-runtime's cache would hold all the objects of a scope for it.
func (r *remote) stockDownloads(top *namespace, d cache.Demand) bool {
	return d.Stock >= top.width() && r.engine == r.engine.factory.Engine
}

// A bulk is one paged read of a namespace or the cluster, in place of many fills.
type bulk struct {
	attempt
	top     *namespace
	backlog *backlog
	cache   cache.Bulk
	// limit is the size of the next page.
	limit    int
	progress plan.Progress
	// tenants are those whose fills it was begun for.
	tenants map[string]bool
}

// parkIfCovered has a fill that came after a bulk read began wait for that read, unless
// it is for an announced change or its tenant had no part in the backlog.
func (r *remote) parkIfCovered(f *fill) bool {
	for _, b := range r.backlogsOver(f) {
		if b.running != nil && f.due != cache.Announced && b.running.tenants[f.Tenant] {
			r.setPhase(f, parked)
			return true
		}
	}
	return false
}

// beginBulk returns a bulk read that covers a fill, if one is cheaper than going by
// name. It tries the cluster first.
func (r *remote) beginBulk(f *fill, a attempt) *bulk {
	kind := r.backlogKind(f.due)
	for _, top := range [...]*namespace{a.under.home, f.home} {
		b := r.backlogIn(top, f)
		if b == nil {
			continue
		}
		b.forgetOldFills()
		estimate := b.Backlog
		estimate.References, estimate.Room = r.referencesUnder(top), r.cache.SpareRoom(top.name)
		if kind == ofMetadata && !r.route.onlyMetadata {
			estimate.Size = cmp.Or(b.Size, metadataSize)
		} else {
			estimate.Size = cmp.Or(b.Size, r.meanSize)
		}
		if b.running != nil || !plan.Bulk(estimate) || estimate.Saving().Fills <= 2*b.abandonedAt {
			continue
		}

		read := &bulk{
			attempt: a, top: top, backlog: b, limit: kubeapi.MinPage,
			cache:    cache.Bulk{Namespace: top.name, Format: shape.OnlyMetadata, OnlyMetadata: kind == ofMetadata && !r.route.onlyMetadata},
			progress: plan.Progress{Saving: estimate.Saving()}, tenants: map[string]bool{},
		}
		if kind == ofContent {
			if read.cache.Format = r.format(); b.Size == 0 {
				read.limit = firstPage
			}
		}
		if estimate.Saving().Fills > b.Waiting {
			// References have been arriving one after another, so more will.
			read.cache.SparesUnder = a.under.record.Load()
		}
		b.running, b.Made, b.Blocked = read, 0, 0
		unconfirmed := 0
		for waiting := range r.waitingUnder(top) {
			if r.backlogKind(waiting.due) == kind {
				read.tenants[waiting.Tenant] = true
				r.setPhase(waiting, parked)
				if r.cache.NeedsConfirmation(waiting.Scope) {
					unconfirmed++
				}
			}
		}
		// A single name most likely exists, and is otherwise confirmed by itself.
		read.consistent = read.consistent || unconfirmed > 1
		return read
	}
	return nil
}

func (r *remote) referencesUnder(top *namespace) int {
	if top == r.root {
		return r.cache.Totals().References
	}
	return r.cache.CountsIn(top.name).References
}

var errDearer = errors.New("the bulk read is dearer than going by name")

// read needs no mutex.
func (b *bulk) read() error {
	r := b.remote
	err := b.readPages()
	r.locked(func() {
		p := b.progress
		b.backlog.running = nil
		b.top.noteCount(p.Wanted + p.Unwanted + p.Remaining)
		if p.Unwanted > 0 {
			b.backlog.Size = p.UnwantedBytes / p.Unwanted
		}
		// After a failure, each fill finds out for itself whether it can be read.
		if errors.Is(err, errDearer) || b.handleError(err) {
			b.backlog.abandonedAt = p.Fills
		} else if err == nil {
			b.backlog.abandonedAt = 0
		}
		r.reviewFills(b.top)
	})
	if errors.Is(err, errDearer) {
		return nil
	}
	return err
}

func (b *bulk) readPages() error {
	r, p := b.remote, &b.progress
	read := r.cache.ReadAll(b.ctx, b.cache)
	defer read.Close()
	add := func(raw *shape.Raw) error {
		wanted, err := read.Add(raw)
		if err == nil {
			read.Keep(raw)
		}
		if p.Remaining = max(p.Remaining-1, 0); wanted {
			p.Wanted++
			return err
		}
		p.Unwanted++
		p.UnwantedBytes += raw.Size()
		// What remains is judged between pages, when a sample of it has been seen.
		if soFar := (plan.Progress{Saving: p.Saving, Unwanted: p.Unwanted, UnwantedBytes: p.UnwantedBytes}); err == nil && plan.Abandon(soFar) {
			return errDearer
		}
		return err
	}

	target := b.target(kinds.Scope{Namespace: b.top.name}, b.cache.Format)
	for opts := (kubeapi.ListOptions{NotOlderThan: b.notOlderThan(read)}); ; b.limit = min(b.limit*pageGrowth, kubeapi.MaxPage) {
		opts.Limit = b.limit
		page, err := r.engine.connection.Server.List(b.ctx, target, opts, add)
		switch {
		case err != nil:
			return err
		case page.Continue == "":
			p.Remaining = 0
			return read.Finish(page.ResourceVersion)
		case page.RemainingItemCount != nil:
			p.Remaining = int(*page.RemainingItemCount)
		}
		if plan.Abandon(*p) {
			return errDearer
		}
		opts.Continue = page.Continue
	}
}
