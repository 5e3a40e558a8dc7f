package plan

const (
	// minBulk is the fewest fills that a bulk read may replace. So few reads by name
	// take a round trip or two.
	minBulk = 32
	// The size of an object is taken to be guessedSize until one has been measured,
	// and never less than leastSize, for the server's work on each.
	guessedSize, leastSize = 4 << 10, 512
	// SelectorFills is how many reads by name a read by selector counts for, since
	// the server goes through the whole namespace for it.
	SelectorFills = 4
)

// A bulk read goes through every reference of its scope, to find those whose objects
// are absent. So many of them take less CPU than one read by name.
const referencesPerFill = 64

// A Backlog is the fills of a namespace or the cluster.
type Backlog struct {
	// Waiting counts the fills to be made, and Made the requests lately made for new
	// references, which suggest that more will come.
	Waiting, Made int
	// Room is how many bytes a bulk read could leave as spare entries.
	Room int
	// Count is how many objects the scope holds, and Size their mean size. Either is
	// zero if it has not been measured.
	Count, Size int
	// References is how many the scope has, served or not.
	References int
}

func (b Backlog) size() int {
	if b.Size == 0 {
		return guessedSize
	}
	return max(b.Size, leastSize)
}

// Fills is how many reads by name a bulk read would save. It saves those of later
// references only if the scope's objects fit among the spare entries.
func (b Backlog) Fills() int {
	if b.Count*max(b.Size, leastSize) < b.Room {
		return b.Waiting + b.Made
	}
	return b.Waiting
}

// Bulk reports whether one read of the scope is cheaper than going by name. The
// objects that are waited for are received either way, so it sets the requests that
// are saved against the other objects, and against the walk over the references.
func Bulk(b Backlog) bool {
	fills := b.Fills()
	return fills >= max(minBulk, b.References/referencesPerFill) && (b.Count-b.Waiting)*b.size() <= fills*RequestCost
}

// Progress is how far a bulk read has come.
type Progress struct {
	// Fills is how many it was begun to save.
	Fills                           int
	Wanted, Unwanted, UnwantedBytes int
	// Remaining is the server's count of the objects still to come, or zero.
	Remaining int
}

// Abandon reports whether a bulk read has turned out dearer than going by name.
// It allows twice the cost that Bulk does, so that one large object ends nothing.
func Abandon(p Progress) bool {
	if p.Unwanted == 0 {
		return false
	}
	unwantedToCome := max(p.Remaining-max(p.Fills-p.Wanted, 0), 0)
	return p.UnwantedBytes+unwantedToCome*(p.UnwantedBytes/p.Unwanted) > 2*p.Fills*RequestCost
}
