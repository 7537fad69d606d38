unread: nested
